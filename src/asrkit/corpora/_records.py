"""The framing of TFRecord files, read without TensorFlow."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from typing import Any

from asrkit.corpora._remote import Location
from asrkit.errors import CorpusError
from asrkit.shards import CHECKSUM_BYTES, HEADER_BYTES, checksum

MAX_RECORD_BYTES = 1 << 30


class _ZlibFile(io.RawIOBase):
    """The standard library has a file object for gzip, but none for TensorFlow's other compression."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and not self._inflater.eof:
            fed = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            if not (data := self._inflater.decompress(fed, len(buffer))) and not fed:
                raise EOFError("the compressed data has no end")
        buffer[: len(data)] = data
        return len(data)


_COMPRESSIONS: dict[str, Callable[[Any], Any]] = {
    "none": lambda file: file,
    "gzip": gzip.open,
    "zlib": lambda file: io.BufferedReader(_ZlibFile(file)),
}


def compression_of(path: Location) -> str | None:
    """How a TFRecord file is compressed; None if it is no TFRecord file."""
    for name, decompressed in _COMPRESSIONS.items() if os.path.isfile(path) else ():
        with open(path, "rb") as file:
            try:
                header = decompressed(file).read(HEADER_BYTES)
            except (gzip.BadGzipFile, zlib.error, EOFError):
                continue
        if _checks_out(header[:8], header[8:]):
            return name
    return None


def read_records(path: Location, compression: str, position: int = 0) -> Iterator[tuple[int, bytes | None]]:
    """Each record's position and content, or None if that fails its checksum. Only plain files can seek."""
    try:
        with open(path, "rb") as file:
            file.seek(position)
            stream = _COMPRESSIONS[compression](file)
            while header := stream.read(HEADER_BYTES):
                if not _checks_out(header[:8], header[8:]):
                    raise EOFError(f"no record starts at byte {position:,}")
                if (size := int.from_bytes(header[:8], "little")) > MAX_RECORD_BYTES:
                    raise CorpusError(f"{path}: has a record of {size:,} bytes, over the limit of 1 GiB.")
                data, stored = stream.read(size), stream.read(CHECKSUM_BYTES)
                if len(stored) < CHECKSUM_BYTES:
                    raise EOFError("its last record is cut short")
                yield position, data if _checks_out(data, stored) else None
                position += HEADER_BYTES + size + CHECKSUM_BYTES
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CorpusError(f"{path}: is truncated or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise CorpusError(f"{path}: cannot be read: {error.strerror or error}.") from error


def _checks_out(data: bytes, stored: bytes) -> bool:
    return checksum(data).to_bytes(CHECKSUM_BYTES, "little") == stored
