"""The WebSocket of a live stream: events in and out, within the limits."""

import asyncio
import contextlib
import json
import uuid
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from asrkit.serving._conversation import Conversation
from asrkit.serving._engine import Engine, until_first_ends
from asrkit.serving._limits import STALLED_SECONDS, Refusal

_POLICY_VIOLATION = 1008
_EVENT_OVERHEAD = 100  # Bytes that even an empty event takes while it waits.


async def converse(socket: WebSocket, engine: Engine) -> None:
    """Serve one client until it leaves or stalls. What it has sent and not had answered is then dropped."""
    await socket.accept("realtime" if "realtime" in socket.scope.get("subprotocols", ()) else None)
    connection = _Connection(socket, engine)
    with contextlib.suppress(WebSocketDisconnect):
        await until_first_ends(connection.read(), connection.answer())


class _Connection:
    """It reads ahead of the model, so that pings are answered, and a client that leaves is noticed."""

    def __init__(self, socket: WebSocket, engine: Engine) -> None:
        self._socket, self._limits = socket, engine.limits
        self._conversation = Conversation(engine, self._send)
        self._inbox: asyncio.Queue[str | bytes] = asyncio.Queue()
        self._unread_bytes, self._one_was_read = 0, asyncio.Event()

    async def read(self) -> None:
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            data = message.get("text") or message.get("bytes") or ""
            self._inbox.put_nowait(data)
            self._unread_bytes += len(data) + _EVENT_OVERHEAD
            while self._unread_bytes > self._limits.megabytes * 1e6:
                self._one_was_read.clear()
                await self._one_was_read.wait()

    async def answer(self) -> None:
        await self._conversation.begin()
        while True:
            try:
                async with asyncio.timeout(STALLED_SECONDS):
                    data = await self._inbox.get()
            except TimeoutError:
                await self._refuse(Refusal(408, f"No event came for {STALLED_SECONDS} s. Connect again."))
                await self._socket.close(_POLICY_VIOLATION)
                return
            self._unread_bytes -= len(data) + _EVENT_OVERHEAD
            self._one_was_read.set()
            await self._handle(data)
            if self._inbox.empty():
                await self._conversation.catch_up()
            await asyncio.sleep(0)  # A full inbox never waits, and other clients need the event loop too.

    async def _handle(self, data: str | bytes) -> None:
        event: dict[str, Any] = {}
        try:
            self._limits.check_size(len(data), "audio")
            event = _parsed(data)
            await self._conversation.handle(event)
        except Refusal as refusal:
            await self._refuse(refusal, event.get("event_id"))

    async def _refuse(self, refusal: Refusal, event_id: object = None) -> None:
        await self._send("error", error=refusal.as_dict() | {"event_id": event_id})

    async def _send(self, kind: str, **fields: Any) -> None:
        event = {"type": kind, "event_id": f"event_{uuid.uuid4().hex}", **fields}
        try:
            async with asyncio.timeout(STALLED_SECONDS):
                await self._socket.send_text(json.dumps(event))
        except TimeoutError:  # It has stopped reading, and would not see a reason either.
            raise WebSocketDisconnect(_POLICY_VIOLATION) from None


def _parsed(data: str | bytes) -> dict[str, Any]:
    rule = "An event is a JSON object, and audio goes in input_audio_buffer.append, as base64."
    try:
        event = json.loads(data)
    except (ValueError, RecursionError):
        raise Refusal(400, f"This is not JSON. {rule}") from None
    if not isinstance(event, dict):
        raise Refusal(400, rule)
    return event
