"""Fetch recordings by number from shards that can only be read forwards: Parquet, and compressed ones.

Utterances are loaded in nearly the corpus's order, so one pass that remembers its last recordings serves
all threads. Any other order gives the same audio, but reads the shard again.
"""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from asrkit.corpora._remote import Location
from asrkit.corpora._sources import Samples
from asrkit.errors import CorpusError

_KEPT_RECORDINGS = 64
_KEPT_BYTES = 256 << 20
_OPEN_SCANS = 2  # Threads straddle the border between two shards.

Content = bytes | Samples
Scan = Iterator[tuple[int, Content]]


class _Cursor:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._scans: dict[Hashable, tuple[int, Scan]] = {}  # Each with the last number that it gave.
        self._kept: dict[tuple[Hashable, int], Content] = {}
        self._kept_bytes = 0

    def fetch(self, key: Hashable, start: Callable[[], Scan], wanted: int) -> Content:
        with self._lock:
            if (key, wanted) in self._kept:
                return self._kept[key, wanted]
            last, scan = self._scans.pop(key, (wanted, iter(())))
            while len(self._scans) >= _OPEN_SCANS:
                del self._scans[next(iter(self._scans))]
            if last >= wanted:
                scan = start()
            for number, content in scan:
                self._keep((key, number), content)
                if number == wanted:
                    self._scans[key] = number, scan
                    return content
        raise CorpusError("has changed since the corpus was listed.")

    def _keep(self, place: tuple[Hashable, int], content: Content) -> None:
        if place not in self._kept:
            self._kept[place] = content
            self._kept_bytes += _size(content)
        while len(self._kept) > _KEPT_RECORDINGS or self._kept_bytes > _KEPT_BYTES:
            self._kept_bytes -= _size(self._kept.pop(next(iter(self._kept))))


def _size(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.values.nbytes


_cursor = _Cursor()
if hasattr(os, "register_at_fork"):  # A child must not share the positions of its parent's open files.
    os.register_at_fork(after_in_child=_cursor.reset)


def fetch(number: int, scan: Callable[..., Scan], shard: Location, *arguments: Any) -> Content:
    """The recording that `scan(shard, *arguments)` yields with `number`. Its numbers must rise."""
    try:
        status = os.stat(shard)
    except OSError as error:
        raise CorpusError(f"cannot be read: {error.strerror}.") from error
    key = scan, os.fspath(shard), status.st_size, status.st_ctime_ns, arguments
    return _cursor.fetch(key, lambda: scan(shard, *arguments), number)
