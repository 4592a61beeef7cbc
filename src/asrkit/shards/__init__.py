"""The shard format, with its reader and writer. `asrkit.data` is the public way in."""

from asrkit.shards._example import Example
from asrkit.shards._format import (
    MANIFEST,
    UNFINISHED,
    VERSION,
    NewerFormatError,
    file_checksum,
    is_prepared,
    read_manifest,
)
from asrkit.shards._problem import Problem, fold
from asrkit.shards._reader import Shards, overlap
from asrkit.shards._record import CHECKSUM_BYTES, HEADER_BYTES, checksum
from asrkit.shards._writer import Encoded, ShardWriter

__all__: list[str] = []
