"""The shard format, with its reader and writer. `asrkit.data` is the public way in."""

from asrkit.shards._example import encode_record, quantise
from asrkit.shards._framing import CHECKSUM_BYTES, HEADER_BYTES, checksum
from asrkit.shards._problem import Problem, fold
from asrkit.shards._reader import (
    MANIFEST,
    PCM,
    UNFINISHED,
    VERSION,
    NewerFormatError,
    Shards,
    file_checksum,
    is_prepared,
    overlap,
    read_manifest,
)
from asrkit.shards._writer import Encoded, ShardWriter

__all__: list[str] = []
