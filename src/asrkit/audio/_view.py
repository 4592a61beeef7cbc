"""Any seekable file, as the decoders' C code can read it."""

import io
from typing import Any, BinaryIO


def read_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


class FileView(io.RawIOBase):
    """`header`, then `file` from byte `body` on, then `trailer`. A fault in `file` is raised on exit."""

    def __init__(self, file: BinaryIO, header: bytes = b"", body: int = 0, trailer: bytes = b"") -> None:
        self._file, self._header, self._shift, self._trailer = file, header, body - len(header), trailer
        self._end = file.seek(0, io.SEEK_END) - self._shift
        self._position, self.size = 0, self._end + len(trailer)
        self._fault: Exception | None = None

    def __exit__(self, *_: object) -> None:
        if self._fault:
            raise self._fault

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self.size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, self._position + len(buffer)
        data = self._header[start:stop]
        if (first := start + len(data)) < (last := min(stop, self._end)):
            try:
                data += read_at(self._file, first + self._shift, last - first)
            except Exception as error:  # noqa: BLE001  C would take it for the end of the file.
                self._fault = error
        data += self._trailer[max(0, start - self._end) : max(0, stop - self._end)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
