"""The one recogniser that all clients share: short recordings in batches, and long ones step by step."""

import asyncio
import dataclasses
import functools
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import numpy as np

from asrkit._console import log
from asrkit.errors import AsrkitError, ConfigError, ModelError
from asrkit.inference import Recognizer, Search, Segment, Stream, Transcript
from asrkit.serving._limits import Limits, Refusal
from asrkit.serving._scheduler import Account, Scheduler, T

_GATHERING_SECONDS = 0.02  # Requests that were sent together arrive about this far apart.
_SHORT_SECONDS = 30
_BATCH_ROWS, _BATCH_SECONDS = 8, 60  # Everyone else waits for a batch.


@dataclasses.dataclass(eq=False)
class _Job:
    audio: np.ndarray
    search: dict[str, Any]
    result: Transcript | None = None


class Engine:
    """Audio is at the model's `rate`. Cancelling a call drops all of its work but the step under way.

    Attributes:
        chunk_samples: What a stream takes at a time; `None` if the model, or its search, cannot stream.
    """

    def __init__(self, recognizer: Recognizer, name: str, limits: Limits, search: dict[str, Any]) -> None:
        recognizer.check(**search)
        self._recognizer, self._search, self._scheduler = recognizer, search, Scheduler()
        self.name, self.limits, self.rate = name, limits, recognizer.sample_rate
        self.detector, self.piece_bytes = recognizer.detector, recognizer.tokenizer.piece_bytes()
        self.lookahead_samples = 0
        self.chunk_samples = self._try_stream() if Search(**search).is_greedy else None
        self._waiting: list[_Job] = []

    def search_for(self, language: str | None, prompt: str | None) -> dict[str, Any]:
        """The server's options, with a client's choices."""
        # Clients name a language as a matter of course. A model that has no choice of one needs no telling.
        choices = {"language": language if self._recognizer.languages else None, "prompt": prompt}
        choices = {field: value for field, value in choices.items() if value}
        for field, value in choices.items():
            try:
                self._recognizer.check(**{field: value})
            except ConfigError as error:
                raise Refusal(400, str(error), field) from error
        return self._search | choices

    def check_translates(self) -> None:
        try:
            self._recognizer.check(task="translate")
        except ConfigError as error:
            message = "This model cannot translate. Serve one that can, such as a multilingual Whisper."
            raise Refusal(400, message, "model") from error

    def stream(self) -> Stream:
        return self._recognizer.stream(chunk_ms=self._search.get("chunk_ms"))

    async def run(self, account: Account, step: Callable[[], T]) -> T:
        """Whatever touches the model goes through here."""
        try:
            return await self._scheduler.run(account, step)
        except AsrkitError as error:
            log.warning("A request failed: %s", error)
            raise Refusal(500, str(error)) from error

    async def transcribe(
        self,
        account: Account,
        audio: np.ndarray,
        search: dict[str, Any],
        on_segment: Callable[[Segment], Awaitable[None]] | None = None,
    ) -> Transcript:
        if on_segment is None and len(audio) <= _SHORT_SECONDS * self.rate:
            return await self._in_a_batch(account, _Job(audio, search))
        begin = functools.partial(self._recognizer.transcription, audio, self.rate, **search)
        transcription = await self.run(account, begin)
        while transcription.transcript is None:
            segments = await self.run(account, transcription.step)
            if on_segment:
                for segment in segments:
                    await on_segment(segment)
        return transcription.transcript

    async def _in_a_batch(self, account: Account, job: _Job) -> Transcript:
        self._waiting.append(job)
        try:
            await asyncio.sleep(_GATHERING_SECONDS)
            while job.result is None:
                await self.run(account, functools.partial(self._hear_with_others, job))
            return job.result
        finally:
            self._waiting.remove(job)

    def _hear_with_others(self, job: _Job) -> None:
        if job.result is not None:  # Another has taken it along.
            return
        batch, room = [job], _BATCH_SECONDS * self.rate - len(job.audio)
        for other in self._waiting.copy():
            is_mate = other is not job and other.result is None and other.search == job.search
            if is_mate and len(other.audio) <= room and len(batch) < _BATCH_ROWS:
                batch.append(other)
                room -= len(other.audio)
        try:
            self._hear(batch)
        except AsrkitError:
            if batch == [job]:
                raise
            self._hear([job])  # The fault may be another's, who will meet it in their own turn.

    def _hear(self, batch: list[_Job]) -> None:
        waveforms = [job.audio for job in batch]
        results = self._recognizer.transcribe_batch(waveforms, self.rate, detect=True, **batch[0].search)
        for job, result in zip(batch, results, strict=True):
            job.result = result

    def _try_stream(self) -> int | None:
        """This also traces the stream's graph, before a client has to wait for that."""
        try:
            stream = self.stream()
        except ModelError:  # Live audio then gets its text at each pause.
            return None
        samples = round(stream.chunk_ms * self.rate / 1000)
        self.lookahead_samples = stream.lookahead_samples
        stream.feed(np.zeros(samples, np.float32))
        return samples


async def until_first_ends(*works: Coroutine[Any, Any, None] | asyncio.Task[None]) -> None:
    """Run them side by side, and cancel the others once one has returned or raised."""
    tasks = [asyncio.ensure_future(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    for task in tasks:
        if not task.cancelled():
            task.result()
