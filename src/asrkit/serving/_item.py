"""One turn of live audio on its way to text."""

import contextlib
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from starlette.concurrency import run_in_threadpool

from asrkit.audio import in_blocks
from asrkit.inference import Stream, Transcript
from asrkit.serving._engine import Engine
from asrkit.serving._limits import Refusal
from asrkit.serving._scheduler import Account
from asrkit.serving._voice import WINDOW_SECONDS, is_surely_speech

_STEP_SECONDS = 2  # A client that is ahead of the model is heard in steps of about this much.
_CLEAR_SECONDS, _CLEAR_LOG_PROB = 2.0, -1.0  # A turn holds most of a second besides its speech.
NO_AUDIO = np.empty(0, np.float32)


def _strays(turn: Transcript, usual_language: str) -> bool:
    """A short or accented turn is often taken for another language than the conversation's."""
    is_sure = all((each.avg_logprob or 0) > _CLEAR_LOG_PROB for each in turn.segments)
    return turn.language not in (None, usual_language) and not (is_sure and turn.seconds >= _CLEAR_SECONDS)


class Item:
    """A streaming model hears a turn as it comes, once it surely holds speech. Any other hears it whole.

    Args:
        send_delta: Takes each addition to the text.
    """

    def __init__(
        self, engine: Engine, account: Account, send_delta: Callable[[str], Awaitable[None]]
    ) -> None:
        self._engine, self._account, self._send_delta = engine, account, send_delta
        self.id, self.samples = f"item_{uuid.uuid4().hex}", 0
        self._unheard: list[np.ndarray] = []
        self._latest, self._caught_up, self._letters_sent = NO_AUDIO, 0, 0
        self._has_speech = engine.detector is None
        self._stream: Stream | None = None
        self._failure: Refusal | None = None

    async def add(self, audio: np.ndarray) -> None:
        self._unheard.append(audio)
        self._latest = np.concatenate([self._latest, audio])[-WINDOW_SECONDS * self._engine.rate :]
        self.samples += len(audio)
        if self.samples - self._caught_up >= _STEP_SECONDS * self._engine.rate:
            await self.catch_up()

    async def catch_up(self) -> None:
        """Let a streaming model hear what has come, if that fills a chunk."""
        chunk, detector, rate = self._engine.chunk_samples, self._engine.detector, self._engine.rate
        ahead = self._engine.lookahead_samples
        if chunk is None or (self.samples - ahead) // chunk == (self._caught_up - ahead) // chunk:
            return
        self._caught_up = self.samples
        if detector and not self._has_speech:
            self._has_speech = await run_in_threadpool(is_surely_speech, detector, self._latest, rate)
        if self._has_speech:
            with contextlib.suppress(Refusal):  # `finish` raises it, for the client to be told once.
                await self._feed()

    async def finish(self, search: dict[str, Any], usual_language: str | None) -> Transcript:
        streams = self._engine.chunk_samples is not None
        if not (streams and self._has_speech):
            # It is judged as a file is, which finds speech with no pitch too.
            audio, search = np.concatenate([NO_AUDIO, *self._unheard]), search | {"timestamps": "none"}
            whole = await self._engine.transcribe(self._account, audio, search)
            if usual_language and not search.get("language") and _strays(whole, usual_language):
                search["language"] = usual_language
                whole = await self._engine.transcribe(self._account, audio, search)
            if not (streams and whole.text):
                await self._send_new(whole.text)
                return whole
        transcript = await self._feed(is_last=True)
        assert transcript is not None
        return transcript

    async def _feed(self, *, is_last: bool = False) -> Transcript | None:
        audio, self._unheard = np.concatenate([NO_AUDIO, *self._unheard]), []
        if self._failure:
            raise self._failure
        # Each step may wait for another client's, so the last audio and the stream's end take only one.
        *earlier, last = list(in_blocks(audio, 2 * _STEP_SECONDS * self._engine.rate)) or [NO_AUDIO]
        for block in earlier:
            await self._step(block, is_last=False)
        return await self._step(last, is_last=is_last)

    async def _step(self, audio: np.ndarray, *, is_last: bool) -> Transcript | None:
        def hear() -> tuple[str, Transcript | None]:
            stream = self._stream = self._stream or self._engine.stream()
            stream.feed(audio)
            transcript = stream.finish() if is_last else None
            return stream.text, transcript

        try:
            text, transcript = await self._engine.run(self._account, hear)
        except Refusal as refusal:
            self._failure = refusal
            raise
        await self._send_new(text)
        return transcript

    async def _send_new(self, text: str) -> None:
        if delta := text[self._letters_sent :]:
            self._letters_sent = len(text)
            await self._send_delta(delta)
