"""The shard format, with its reader, its writer and its cache. `asrkit.data` is the public way in."""

from asrkit._outputs import UNFINISHED
from asrkit.shards._cache import InUse, find_shards, pin_shards, shard_cache, trim_cache, unpin_shards
from asrkit.shards._example import Example
from asrkit.shards._format import (
    MANIFEST,
    VERDICT_BYTES,
    VERSION,
    NewerFormatError,
    file_checksum,
    is_prepared,
)
from asrkit.shards._output import ShardsOutput
from asrkit.shards._problem import Problem, fold
from asrkit.shards._reader import Shards
from asrkit.shards._record import CHECKSUM_BYTES, HEADER_BYTES, checksum
from asrkit.shards._writer import Encoded, ShardWriter

__all__: list[str] = []
