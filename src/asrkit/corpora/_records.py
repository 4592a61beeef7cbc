"""The TFRecord framing and the `tf.train.Example` message, read without TensorFlow."""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np

from asrkit.errors import CorpusError
from asrkit.shards import CHECKSUM_BYTES, HEADER_BYTES, checksum

MAX_RECORD_BYTES = 1 << 30
_AUTO_DETECT_HEADER = 32 + zlib.MAX_WBITS  # GZIP or ZLIB


@dataclass(frozen=True, slots=True)
class Bookmark:
    """Where a record starts. In a compressed file, a copy of the decompressor stands in for a seek."""

    position: int
    decompressor: Any = field(default=None, repr=False, compare=False)


class _Stream:
    def __init__(self, file: BinaryIO, start: Bookmark) -> None:
        self._file, self._inflater = file, start.decompressor and start.decompressor.copy()
        self._input, self.open_member = b"", False
        file.seek(start.position)

    def bookmark(self) -> Bookmark:
        return Bookmark(self._file.tell() - len(self._input), self._inflater and self._inflater.copy())

    def read(self, size: int) -> bytes:
        if self._inflater is None:
            return self._file.read(size)
        data = bytearray()
        while len(data) < size:
            fed = self._input or self._file.read(1 << 14)
            if self._inflater.eof:
                if not fed:
                    break
                self._inflater = zlib.decompressobj(_AUTO_DETECT_HEADER)  # Files joined end to end.
            piece = self._inflater.decompress(fed, size - len(data))
            self.open_member = not self._inflater.eof
            self._input = self._inflater.unconsumed_tail if self.open_member else self._inflater.unused_data
            if not fed and not piece:
                break
            data += piece
        return bytes(data)


def _checks_out(data: bytes, stored: bytes) -> bool:
    return struct.pack("<I", checksum(data)) == stored


@contextmanager
def _open(path: str, start: Bookmark) -> Iterator[_Stream]:
    try:
        with open(path, "rb") as file:
            yield _Stream(file, start)
    except zlib.error as error:
        raise CorpusError(f"{path}: its compressed data is damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise CorpusError(f"{path}: cannot be read: {error.strerror or error}.") from error


def first_record(path: str) -> Bookmark | None:
    """The start of a TFRecord file, plain or compressed; None if the file is something else."""
    if not os.path.isfile(path):
        return None
    for start in Bookmark(0), Bookmark(0, zlib.decompressobj(_AUTO_DETECT_HEADER)):
        with _open(path, start) as stream:
            try:
                header = stream.read(HEADER_BYTES)
            except zlib.error:
                return None
        if _checks_out(header[:8], header[8:]):
            return start
    return None


def read_records(path: str, start: Bookmark) -> Iterator[tuple[Bookmark, bytes | None]]:
    """Each record from `start` on, or None for one that fails its checksum."""
    cut_short = f"{path}: is truncated, so an unknown number of records is missing. Copy it again."
    with _open(path, start) as stream:
        while True:
            bookmark, header = stream.bookmark(), stream.read(HEADER_BYTES)
            if not header and not stream.open_member:
                return
            if len(header) < HEADER_BYTES:
                raise CorpusError(cut_short)
            if not _checks_out(header[:8], header[8:]):
                raise CorpusError(f"{path}: is damaged near byte {bookmark.position:,}. Copy it again.")
            (size,) = struct.unpack("<Q", header[:8])
            if size > MAX_RECORD_BYTES:
                raise CorpusError(f"{path}: has a record of {size:,} bytes, over the limit of 1 GiB.")
            data, stored = stream.read(size), stream.read(CHECKSUM_BYTES)
            if len(stored) < CHECKSUM_BYTES:
                raise CorpusError(cut_short)
            yield bookmark, data if _checks_out(data, stored) else None


@dataclass(frozen=True)
class Feature:
    """One feature of an example, decoded only when asked."""

    kind: int  # 1: bytes, 2: floats, 3: integers
    parts: list[memoryview]

    def value(self) -> bytes | np.ndarray:
        joined = b"".join(self.parts)  # Packed and unpacked numbers alike.
        if self.kind == 1:
            return joined
        return np.frombuffer(joined, "<f4", len(joined) // 4) if self.kind == 2 else _varints(joined)


def parse_example(data: bytes) -> dict[str, Feature]:
    """The features of a `tf.train.Example`. Raises ValueError if `data` is not one."""
    features = {}
    for number, group in _fields(memoryview(data)):
        for _, entry in _fields(group) if number == 1 else ():
            pair = dict(_fields(entry))
            for kind, values in _fields(pair.get(2, memoryview(b""))):
                features[bytes(pair.get(1, b"")).decode()] = Feature(
                    kind, [part for _, part in _fields(values)]
                )
    return features


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, position + place + 1
    raise ValueError("a number has no end")


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview]]:
    end = 0
    while end < len(data):
        tag, start = _varint(data, end)
        if tag & 7 == 0:
            _, end = _varint(data, start)
        elif tag & 7 == 2:
            size, start = _varint(data, start)
            end = start + size
        else:
            end = start + (8 if tag & 7 == 1 else 4)
        if tag & 7 not in (0, 1, 2, 5) or end > len(data):
            raise ValueError("a field is malformed")
        yield tag >> 3, data[start:end]


def _varints(data: bytes) -> np.ndarray:
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw < 0x80)
    lengths = np.diff(ends, prepend=-1)
    values = np.zeros(len(ends), np.uint64)
    for back in range(min(10, lengths.max(initial=0))):  # From the most significant byte down.
        more = lengths > back
        values[more] = values[more] << np.uint64(7) | raw[ends[more] - back] & 0x7F
    return values.view(np.int64)
