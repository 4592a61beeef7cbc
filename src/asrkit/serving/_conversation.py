"""The transcription events of OpenAI's Realtime API: what each of a client's does, and what is sent back."""

import base64
import dataclasses
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import soxr
from starlette.concurrency import run_in_threadpool

from asrkit.audio import in_blocks
from asrkit.inference import Stream, Transcript, VoiceStream
from asrkit.serving._engine import Engine
from asrkit.serving._limits import Refusal
from asrkit.serving._responses import logprobs, usage
from asrkit.serving._scheduler import Account
from asrkit.serving._session import Session
from asrkit.serving._turns import Started, Stopped, TurnFinder

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_STEP_SECONDS = 2  # A client that is ahead of the model is heard in steps of this much.
_NO_AUDIO = np.empty(0, np.float32)


@dataclasses.dataclass
class _Turn:
    """What becomes one item. A streaming model hears it as it comes, from when it is known to hold speech."""

    has_speech: bool
    id: str = dataclasses.field(default_factory=lambda: f"item_{uuid.uuid4().hex}")
    samples: int = 0
    unheard: list[np.ndarray] = dataclasses.field(default_factory=list)
    heard: int = 0
    voice: VoiceStream | None = None
    stream: Stream | None = None
    sent: int = 0  # Letters of its text.
    failure: Refusal | None = None

    def take(self) -> np.ndarray:
        audio, self.unheard, self.heard = np.concatenate([_NO_AUDIO, *self.unheard]), [], self.samples
        return audio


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
        self._turn: _Turn | None = None
        self._previous_id: str | None = None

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
        turn, chunk = self._turn, self._engine.chunk_samples
        if not (turn and chunk and turn.has_speech) or turn.samples // chunk == turn.heard // chunk:
            return
        for audio in in_blocks(turn.take(), _STEP_SECONDS * self._engine.rate + chunk):
            if turn.failure is None:
                await self._feed(turn, audio)

    async def _update(self, stated: object) -> None:
        before, session = self._session, self._session.updated(stated)
        self._search = self._engine.search_for(session.language, session.prompt)
        if session.format != before.format:
            await self._flush()
            self._resampler, self._partial_sample = self._new_resampler(session), b""
        self._session = session
        if session.turn_detection == before.turn_detection:
            return
        if self._turn:
            await self._commit()
            return
        rest = self._finder.rest() if self._finder else _NO_AUDIO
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
        held = self._turn.samples if self._turn and not self._finder else 0
        self._engine.limits.check_seconds(held / self._engine.rate + samples / form.sample_rate, "audio")
        self._partial_sample = data[samples * form.sample_bytes :]
        for block in in_blocks(form.decode(data[: samples * form.sample_bytes]), form.sample_rate):
            await self._take(self._resampler.resample_chunk(block))

    async def _flush(self) -> None:
        """The resampler holds the last few milliseconds back."""
        await self._take(self._resampler.resample_chunk(_NO_AUDIO, last=True))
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
                self._turn = _Turn(has_speech=True)
                await self._send_mark("speech_started", audio_start_ms=self._ms(mark.sample))
            elif isinstance(mark, Stopped):
                await self._send_mark("speech_stopped", audio_end_ms=self._ms(mark.sample))
                await self._finish()
            else:
                await self._add(mark)

    async def _add(self, audio: np.ndarray) -> None:
        engine = self._engine
        turn = self._turn = self._turn or _Turn(has_speech=engine.detector is None)
        turn.unheard.append(audio)
        turn.samples += len(audio)
        if engine.chunk_samples and engine.detector and not turn.has_speech:
            turn.voice = turn.voice or VoiceStream(engine.detector, engine.rate)
            turn.has_speech = bool(await run_in_threadpool(turn.voice.feed, audio))
        if turn.samples - turn.heard >= _STEP_SECONDS * engine.rate:
            await self.catch_up()

    async def _commit(self) -> None:
        await self._flush()
        if self._finder and len(rest := self._finder.rest()):
            await self._add(rest)
        self._finder = self._new_finder(self._position)
        if self._turn is None:
            message = "The buffer holds no audio. Append some before a commit."
            raise Refusal(400, message, code="input_audio_buffer_commit_empty")
        await self._finish()

    async def _clear(self) -> None:
        self._position += len(self._resampler.resample_chunk(_NO_AUDIO, last=True))
        self._resampler, self._partial_sample = self._new_resampler(self._session), b""
        self._turn, self._finder = None, self._new_finder(self._position)
        await self._send("input_audio_buffer.cleared")

    async def _finish(self) -> None:
        turn = self._turn
        assert turn is not None
        item: dict[str, Any] = {"id": turn.id, "object": "realtime.item", "type": "message", "role": "user"}
        item |= {"status": "completed", "content": [{"type": "input_audio", "transcript": None}]}
        await self._send_mark("committed", previous_item_id=self._previous_id)
        for kind in "added", "done":
            await self._send(f"conversation.item.{kind}", item=item, previous_item_id=self._previous_id)
        self._turn, self._previous_id = None, turn.id
        try:
            transcript = await self._transcript(turn)
        except Refusal as refusal:
            await self._send_about(turn, "failed", error=refusal.as_dict())
            return
        await self._send_new_text(turn, transcript.text)
        fields: dict[str, Any] = {"usage": usage(transcript), "warnings": transcript.warnings}
        if transcript.language:
            fields["languages"] = [{"code": transcript.language}]
        if self._session.include:
            fields["logprobs"] = logprobs(transcript, self._engine.piece_bytes)
        await self._send_about(turn, "completed", transcript=transcript.text, **fields)

    async def _transcript(self, turn: _Turn) -> Transcript:
        if turn.failure:
            raise turn.failure
        audio = turn.take()
        if not (self._engine.chunk_samples and turn.has_speech):
            return await self._engine.transcribe(self._account, audio, self._search | {"timestamps": "none"})

        def finish() -> Transcript:
            return self._fed(turn, audio).finish()

        return await self._engine.run(self._account, finish)

    async def _feed(self, turn: _Turn, audio: np.ndarray) -> None:
        try:
            stream = await self._engine.run(self._account, lambda: self._fed(turn, audio))
        except Refusal as refusal:  # It is told when the turn ends.
            turn.failure = refusal
        else:
            await self._send_new_text(turn, stream.text)

    def _fed(self, turn: _Turn, audio: np.ndarray) -> Stream:
        turn.stream = turn.stream or self._engine.stream()
        turn.stream.feed(audio)
        return turn.stream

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
        assert self._turn is not None
        await self._send(f"input_audio_buffer.{kind}", item_id=self._turn.id, **fields)

    async def _send_new_text(self, turn: _Turn, text: str) -> None:
        if delta := text[turn.sent :]:
            turn.sent = len(text)
            await self._send_about(turn, "delta", delta=delta)

    async def _send_about(self, turn: _Turn, kind: str, **fields: Any) -> None:
        await self._send(f"{_TRANSCRIPTION}.{kind}", item_id=turn.id, content_index=0, **fields)
