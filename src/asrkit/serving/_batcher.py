"""Gathering the requests that wait into batches for one recogniser."""

import asyncio
import dataclasses
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from asrkit.errors import AsrkitError
from asrkit.inference import Recognizer, Transcript

_GATHERING_SECONDS = 0.02  # Requests that were sent together arrive about this far apart.


@dataclasses.dataclass(eq=False)
class Job:
    """Samples at the model's rate. Jobs share a batch if they have the same `search` options."""

    audio: np.ndarray
    language: str | None
    search: dict[str, Any]
    result: Transcript | None = None


class Batcher:
    """Requests take turns at the model, in their order, and each takes along those that wait behind it."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer, self._turn = recognizer, asyncio.Lock()
        self._waiting: list[Job] = []
        self._thread = ThreadPoolExecutor(1, "recognizer")

    async def transcribe(self, job: Job) -> Transcript:
        self._waiting.append(job)
        try:
            async with self._turn:
                if job.result is None:
                    await asyncio.sleep(_GATHERING_SECONDS)
                    await self._run_with_others(job)
        finally:
            self._waiting.remove(job)
        assert job.result is not None
        return job.result

    async def _run_with_others(self, job: Job) -> None:
        batch = [each for each in self._waiting if each.result is None and each.search == job.search]
        try:
            await self._run(batch)
        except AsrkitError:
            if batch == [job]:
                raise
            await self._run([job])  # The fault may be another's, who will meet it in their own turn.

    async def _run(self, batch: list[Job]) -> None:
        def transcribe() -> list[Transcript]:
            waveforms, languages = [job.audio for job in batch], [job.language for job in batch]
            rate = self._recognizer.sample_rate
            return self._recognizer.transcribe_batch(waveforms, rate, languages=languages, **batch[0].search)

        results = await asyncio.get_running_loop().run_in_executor(self._thread, transcribe)
        for job, result in zip(batch, results, strict=True):
            job.result = result
