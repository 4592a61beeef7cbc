"""Transcribing or translating an uploaded file, for as long as its client waits."""

import asyncio
import contextlib
import dataclasses
import functools
import json
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from asrkit.inference import Segment, Transcript
from asrkit.serving._engine import Engine, until_first_ends
from asrkit.serving._gate import Gate
from asrkit.serving._limits import STALLED_SECONDS, Refusal
from asrkit.serving._responses import response, summary
from asrkit.serving._scheduler import Account
from asrkit.serving._uploads import Order, decode, read_order
from asrkit.text import is_unspaced

_EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # Or nginx holds the events back.
]


@dataclasses.dataclass
class FileRoute:
    """An ASGI application, and no function that returns a response, since it works while it answers."""

    gate: Gate
    engine: Engine
    track: int | None
    translates: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with self.gate.place(request), contextlib.suppress(ClientDisconnect):
            async with read_order(request, self.engine.limits) as order:
                search = self._search(order)
                leaving = asyncio.create_task(_until_gone(receive))
                try:
                    audio, warnings = await run_in_threadpool(
                        decode, order.file, self.engine.rate, self.track, self.engine.limits, leaving.done
                    )
                finally:
                    leaving.cancel()
            order = dataclasses.replace(order, warnings=order.warnings + warnings)
            transcribe = functools.partial(self.engine.transcribe, Account(), audio, search)
            await until_first_ends(_until_gone(receive), self._answer(order, transcribe, request, send))

    def _search(self, order: Order) -> dict[str, Any]:
        search = self.engine.search_for(order.language, order.prompt)
        if self.translates:
            self.engine.check_translates()
            search["task"] = "translate"
        return search | {"timestamps": "word" if order.has_times else "none"}

    async def _answer(
        self, order: Order, transcribe: Callable[..., Awaitable[Transcript]], request: Request, send: Send
    ) -> None:
        if not order.stream:
            transcript = self._finished(await transcribe(), order)
            await response(transcript, order, self.engine.piece_bytes)(request.scope, request.receive, send)
            return
        events = _Events(send)
        await send({"type": "http.response.start", "status": 200, "headers": _EVENT_HEADERS})
        try:
            transcript = self._finished(await transcribe(events.delta), order)
        except Refusal as refusal:  # The status has been sent.
            last = {"type": "error", "error": refusal.as_dict()}
        else:
            last = {"type": "transcript.text.done", **summary(transcript, order, self.engine.piece_bytes)}
        await events.send(last, is_last=True)

    def _finished(self, transcript: Transcript, order: Order) -> Transcript:
        language = "english" if self.translates else transcript.language  # As OpenAI's type has it.
        warnings = order.warnings + transcript.warnings
        return dataclasses.replace(transcript, language=language, warnings=warnings)


class _Events:
    """Server-sent events."""

    def __init__(self, send: Send) -> None:
        self._send, self._last_letter = send, ""

    async def delta(self, segment: Segment) -> None:
        before, self._last_letter = self._last_letter, segment.text[-1]
        is_attached = not before or (is_unspaced(before) and is_unspaced(segment.text[0]))
        text = segment.text if is_attached else f" {segment.text}"
        await self.send({"type": "transcript.text.delta", "delta": text})

    async def send(self, event: dict[str, Any], *, is_last: bool = False) -> None:
        body = f"data: {json.dumps(event)}\n\n".encode()
        try:
            async with asyncio.timeout(STALLED_SECONDS):
                await self._send({"type": "http.response.body", "body": body, "more_body": not is_last})
        except TimeoutError:  # It has stopped reading.
            raise ClientDisconnect from None


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
