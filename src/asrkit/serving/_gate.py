"""Who is let in: those with the key, while there is room."""

import contextlib
import hmac
from collections.abc import Iterator
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from asrkit.errors import ConfigError
from asrkit.serving._limits import Refusal

_KEY_PROTOCOL = "openai-insecure-api-key."  # A browser can set no header on a WebSocket.
_THIS_MACHINE = "localhost", "127.0.0.1", "::1"


class Gate:
    """`admitted` is how many clients hold one of the `places`."""

    def __init__(self, api_key: str | None, places: int) -> None:
        if api_key == "":
            raise ConfigError("The key is empty, and would let anyone in. Give one, or leave it out.")
        self._api_key, self._places, self.admitted = api_key, places, 0

    def check_key(self, connection: HTTPConnection) -> None:
        if self._api_key is None:
            _check_origin(connection)
        elif not hmac.compare_digest(_key_of(connection).encode("latin-1"), self._api_key.encode()):
            raise Refusal(401, "The key is missing or wrong. Send it as `Authorization: Bearer KEY`.")

    @contextlib.contextmanager
    def place(self, connection: HTTPConnection) -> Iterator[None]:
        self.check_key(connection)
        if self.admitted >= self._places:
            raise Refusal(429, f"The queue is full, with {self._places} requests. Try again shortly.")
        self.admitted += 1
        try:
            yield
        finally:
            self.admitted -= 1


def _key_of(connection: HTTPConnection) -> str:
    for protocol in connection.scope.get("subprotocols", ()):
        if protocol.startswith(_KEY_PROTOCOL):
            return protocol.removeprefix(_KEY_PROTOCOL)
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    return key if scheme.lower() == "bearer" else ""


def _check_origin(connection: HTTPConnection) -> None:
    """A browser keeps other sites' pages from reading an HTTP answer, but lets them all use a WebSocket."""
    origin = connection.headers.get("origin")
    if connection.scope["type"] != "websocket" or origin is None:
        return
    if urlsplit(origin).hostname not in (*_THIS_MACHINE, connection.url.hostname):
        raise Refusal(403, f"A page from {origin} needs a key, and this server has none. Start it with one.")
