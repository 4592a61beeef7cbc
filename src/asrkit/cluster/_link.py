"""JSON Lines over one TCP connection."""

import contextlib
import json
import socket
import threading
from typing import Any


class Link:
    """Any thread may send; one at a time receives. Every fault is an OSError."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self._lines, self._sending = connection, connection.makefile("rb"), threading.Lock()

    def send(self, **message: Any) -> None:
        with self._sending:
            self.socket.sendall(json.dumps(message).encode() + b"\n")

    def receive(self) -> dict[str, Any]:
        line = b""
        with contextlib.suppress(ValueError, RecursionError):  # It is not JSON, or the link was closed.
            line = self._lines.readline(2**30)
            if isinstance(message := json.loads(line), dict):
                return message
        whole = line.endswith(b"\n")
        raise ConnectionError("no asrkit worker answers there" if whole else "the connection was closed")

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The other end may have gone first.
            self.socket.shutdown(socket.SHUT_RDWR)  # This also wakes the threads that wait on it.
        self._lines.close()
        self.socket.close()
