"""JSON messages over one TCP connection."""

import contextlib
import json
import socket
import struct
import threading
from typing import Any

_HEADER = struct.Struct("!4sI")
_MAGIC = b"ASRK"
_MAX_BYTES = 2**30


class Link:
    """Any thread may send; one at a time receives. Every fault is an OSError, and silence a TimeoutError."""

    def __init__(self, connection: socket.socket, timeout_seconds: float) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(timeout_seconds)
        self.socket = connection
        self._sending = threading.Lock()

    def send(self, **message: Any) -> None:
        body = json.dumps(message).encode()
        with self._sending:
            unsent = memoryview(_HEADER.pack(_MAGIC, len(body)) + body)
            while unsent:  # Unlike sendall, this times out on silence and not on size.
                unsent = unsent[self.socket.send(unsent) :]

    def receive(self) -> dict[str, Any]:
        magic, size = _HEADER.unpack(self._read(_HEADER.size))
        if magic == _MAGIC and size <= _MAX_BYTES:
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(message := json.loads(self._read(size)), dict):
                    return message
        raise ConnectionError("what answers there is not an asrkit worker that is starting")

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The other end may have gone first.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            if not (chunk := self.socket.recv(min(size - len(data), 2**20))):
                raise ConnectionError("the connection was closed")
            data += chunk
        return bytes(data)
