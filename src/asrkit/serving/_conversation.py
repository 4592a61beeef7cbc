"""The transcription events of OpenAI's Realtime API: what each of a client's does, and what is sent back."""

import base64
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import soxr
from starlette.concurrency import run_in_threadpool

from asrkit.audio import in_blocks
from asrkit.serving._engine import Engine
from asrkit.serving._item import NO_AUDIO, Item
from asrkit.serving._limits import Refusal
from asrkit.serving._responses import logprobs, usage
from asrkit.serving._scheduler import Account
from asrkit.serving._session import Session
from asrkit.serving._turns import Started, Stopped, TurnFinder

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Conversation:
    """One client's session. Its audio is brought to the model's rate, and is counted in samples of that.

    Args:
        send: Takes an event's type, and its fields as keywords.
    """

    def __init__(self, engine: Engine, send: Callable[..., Awaitable[None]]) -> None:
        self._engine, self._send, self._account = engine, send, Account()
        self._id, self._session = f"sess_{uuid.uuid4().hex}", Session()
        self._search = engine.search_for(None, None)
        self._position, self._finder = 0, self._new_finder(0)
        self._resampler, self._partial_sample = self._new_resampler(self._session), b""
        self._item: Item | None = None
        self._previous_id: str | None = None
        self._seconds_by_language: dict[str, float] = defaultdict(float)

    async def begin(self) -> None:
        await self._send_session("session.created")

    async def handle(self, event: dict[str, Any]) -> None:
        match kind := event.get("type"):
            case "input_audio_buffer.append":
                await self._append(event.get("audio"))
            case "input_audio_buffer.commit":
                await self._commit()
            case "input_audio_buffer.clear":
                await self._clear()
            case "session.update" | "transcription_session.update":
                await self._update(event.get("session"))
                await self._send_session(f"{kind}d")
            case _:
                known = "session.update and input_audio_buffer.append, .commit and .clear"
                raise Refusal(400, f"This server only transcribes. It takes {known}.", "type")

    async def catch_up(self) -> None:
        """Let a streaming model hear the turn so far, and send what is new of its text."""
        if self._item:
            await self._item.catch_up()

    async def _update(self, stated: object) -> None:
        before, session = self._session, self._session.updated(stated)
        self._search = self._engine.search_for(session.language, session.prompt)
        if session.format != before.format:
            await self._flush()
            self._resampler, self._partial_sample = self._new_resampler(session), b""
        self._session = session
        if session.turn_detection == before.turn_detection:
            return
        if self._item:
            await self._commit()
            return
        rest = self._finder.rest() if self._finder else NO_AUDIO
        self._position -= len(rest)
        self._finder = self._new_finder(self._position)
        await self._take(rest)

    async def _append(self, audio: Any) -> None:
        try:
            data = self._partial_sample + base64.b64decode(audio, validate=True)
        except (TypeError, ValueError):
            raise Refusal(400, "audio must be base64 of samples in the session's format.", "audio") from None
        form = self._session.format
        samples = len(data) // form.sample_bytes
        held = self._item.samples if self._item and not self._finder else 0
        self._engine.limits.check_seconds(held / self._engine.rate + samples / form.sample_rate, "audio")
        self._partial_sample = data[samples * form.sample_bytes :]
        for block in in_blocks(form.decode(data[: samples * form.sample_bytes]), form.sample_rate):
            await self._take(self._resampler.resample_chunk(block))

    async def _flush(self) -> None:
        """The resampler holds the last few milliseconds back."""
        await self._take(self._resampler.resample_chunk(NO_AUDIO, last=True))
        self._resampler = self._new_resampler(self._session)

    async def _take(self, audio: np.ndarray) -> None:
        if not len(audio):
            return
        self._position += len(audio)
        if self._finder is None:
            await self._add(audio)
            return
        for mark in await run_in_threadpool(self._finder.feed, audio):
            if isinstance(mark, Started):
                self._item = self._new_item()
                await self._send_mark("speech_started", audio_start_ms=self._ms(mark.sample))
            elif isinstance(mark, Stopped):
                await self._send_mark("speech_stopped", audio_end_ms=self._ms(mark.sample))
                await self._finish()
            else:
                await self._add(mark)

    async def _add(self, audio: np.ndarray) -> None:
        self._item = self._item or self._new_item()
        await self._item.add(audio)

    async def _commit(self) -> None:
        await self._flush()
        if self._finder and len(rest := self._finder.rest()):
            await self._add(rest)
        self._finder = self._new_finder(self._position)
        if self._item is None:
            message = "The buffer holds no audio. Append some before a commit."
            raise Refusal(400, message, code="input_audio_buffer_commit_empty")
        await self._finish()

    async def _clear(self) -> None:
        self._position += len(self._resampler.resample_chunk(NO_AUDIO, last=True))
        self._resampler, self._partial_sample = self._new_resampler(self._session), b""
        self._item, self._finder = None, self._new_finder(self._position)
        await self._send("input_audio_buffer.cleared")

    async def _finish(self) -> None:
        item = self._item
        assert item is not None
        message: dict[str, Any] = {
            "id": item.id,
            "object": "realtime.item",
            "type": "message",
            "role": "user",
        }
        message |= {"status": "completed", "content": [{"type": "input_audio", "transcript": None}]}
        await self._send_mark("committed", previous_item_id=self._previous_id)
        for kind in "added", "done":
            await self._send(f"conversation.item.{kind}", item=message, previous_item_id=self._previous_id)
        self._item, self._previous_id = None, item.id
        usual = max(self._seconds_by_language, key=self._seconds_by_language.__getitem__, default=None)
        try:
            transcript = await item.finish(self._search, usual)
        except Refusal as refusal:
            await self._send_about(item, "failed", error=refusal.as_dict())
            return
        fields: dict[str, Any] = {"usage": usage(transcript), "warnings": transcript.warnings}
        if transcript.language:
            self._seconds_by_language[transcript.language] += transcript.seconds
            fields["languages"] = [{"code": transcript.language}]
        if self._session.include:
            fields["logprobs"] = logprobs(transcript, self._engine.piece_bytes)
        await self._send_about(item, "completed", transcript=transcript.text, **fields)

    def _new_item(self) -> Item:
        async def send_delta(delta: str) -> None:
            await self._send_about(item, "delta", delta=delta)

        item = Item(self._engine, self._account, send_delta)
        return item

    def _new_finder(self, origin: int) -> TurnFinder | None:
        engine, settings = self._engine, self._session.turn_detection
        if settings is None:
            return None
        grid, longest = engine.chunk_samples or 1, engine.limits.seconds
        return TurnFinder(
            engine.detector, settings, rate=engine.rate, origin=origin, grid=grid, max_seconds=longest
        )

    def _new_resampler(self, session: Session) -> soxr.ResampleStream:
        return soxr.ResampleStream(session.format.sample_rate, self._engine.rate, 1, quality="HQ")

    def _ms(self, sample: int) -> int:
        return round(1000 * sample / self._engine.rate)

    async def _send_session(self, kind: str) -> None:
        names = {"id": self._id, "object": "realtime.transcription_session"}
        await self._send(kind, session=names | self._session.as_dict(self._engine.name))

    async def _send_mark(self, kind: str, **fields: Any) -> None:
        assert self._item is not None
        await self._send(f"input_audio_buffer.{kind}", item_id=self._item.id, **fields)

    async def _send_about(self, item: Item, kind: str, **fields: Any) -> None:
        await self._send(f"{_TRANSCRIPTION}.{kind}", item_id=item.id, content_index=0, **fields)
