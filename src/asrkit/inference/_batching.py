"""Decoding any number of recordings, of any length, in batches and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asrkit._console import note_progress
from asrkit.decoding import Decoded
from asrkit.errors import AudioError
from asrkit.inference._backend import AUTO, Backend, Heard, Request
from asrkit.inference._joining import Assembly, Reading
from asrkit.inference._pieces import Piece, is_silent
from asrkit.inference._recording import Recording
from asrkit.inference._search import Search
from asrkit.inference._transcript import Transcript
from asrkit.inference._words import to_segment_words, to_words
from asrkit.text import Scorer

Advance = Callable[[float], None]
Cut = Callable[[Iterable[np.ndarray]], Iterable[Piece]]

_POOL_BATCHES = 6  # Batches' worth of audio that is read ahead, so that it can be sorted by length.
_MAX_ROWS = 32
_NOTHING = Heard([Decoded()])


class _Job(NamedTuple):
    recording: Recording
    piece: Piece


class BatchDecoder:
    """Runs one search over many recordings.

    Args:
        prompt: The tokens that each piece goes on from.
        advance: Is told of the seconds of audio that are done.
    """

    def __init__(
        self,
        backend: Backend,
        piece_bytes: Sequence[bytes],
        search: Search,
        scorer: Scorer | None,
        prompt: tuple[int, ...],
        batch_seconds: float,
        advance: Advance,
    ) -> None:
        self._backend, self._piece_bytes, self._search, self._scorer = backend, piece_bytes, search, scorer
        self._rate, self._prompt, self._advance = backend.sample_rate, prompt, advance
        self._batch_samples = round(batch_seconds * self._rate)
        self._rows = max(1, backend.padded_rows // search.width) if backend.max_samples else _MAX_ROWS
        self._in_segments = search.timestamps == "segment" and backend.writes_timestamps

    def run(self, recordings: Iterable[Recording], cut: Cut) -> Iterator[Transcript | AudioError]:
        """For each recording in turn, its transcript or the reason why it cannot be read."""
        assembly, language = self._assembly(), None
        for pool in self._pools(recordings, cut):
            results = iter(self._read([item for item in pool if isinstance(item, _Job)]))
            for item in pool:
                if isinstance(item, _Job):
                    heard = next(results)
                    self._add(assembly, item, heard)
                    language = language or heard.language
                    if not item.piece.last:
                        continue
                    told = None if item.recording.language == AUTO else item.recording.language
                    yield item.recording.finished(
                        assembly.transcript(), self._search.timestamps, told or language
                    )
                else:
                    yield item
                assembly, language = self._assembly(), None
            pool.clear()

    def _assembly(self) -> Assembly:
        nbest = None if self._search.is_greedy else self._search.nbest
        return Assembly(
            self._rate, nbest, by_text=self._backend.times_by_attention, in_segments=self._in_segments
        )

    def _pools(self, recordings: Iterable[Recording], cut: Cut) -> Iterator[list[_Job | AudioError]]:
        pool: list[_Job | AudioError] = []
        samples = 0
        for recording in recordings:
            try:
                for piece in cut(recording.blocks()):
                    pool.append(_Job(recording, piece))
                    samples += len(piece.audio)
                    if samples >= _POOL_BATCHES * self._batch_samples:
                        yield pool
                        pool, samples = [], 0
            except AudioError as error:
                pool.append(error)
        yield pool

    def _read(self, jobs: list[_Job]) -> list[Heard]:
        results: dict[int, Heard] = {}
        for index, job in enumerate(jobs):
            if is_silent(job.piece.audio, self._rate):  # Some models, Whisper above all, would invent words.
                results[index] = _NOTHING
                self._count(job.piece)
        while ready := self._ready(jobs, results):
            for batch in self._batches(jobs, ready):
                found = self._backend.read(
                    [self._request(jobs[i]) for i in batch], self._search, self._scorer
                )
                for index, heard in zip(batch, found, strict=True):
                    results[index] = heard
                    self._learn(jobs[index].recording, heard)
                    self._count(jobs[index].piece)
                note_progress()
        return [results[index] for index in range(len(jobs))]

    def _ready(self, jobs: Sequence[_Job], done: dict[int, Heard]) -> list[int]:
        """The jobs that need nothing from an earlier piece: neither its text nor its language."""
        ready: list[int] = []
        begun: set[Recording] = set()
        for index, (recording, _) in enumerate(jobs):
            if index in done:
                continue
            if recording not in begun or not (self._search.previous_text or recording.language == AUTO):
                ready.append(index)
            begun.add(recording)
        return ready

    def _batches(self, jobs: Sequence[_Job], ready: list[int]) -> Iterator[list[int]]:
        waiting = sorted(ready, key=lambda index: -len(jobs[index].piece.audio))
        while waiting:
            fitting = self._batch_samples // len(jobs[waiting[0]].piece.audio)
            count = self._rows if self._backend.max_samples else max(1, min(self._rows, fitting))
            yield waiting[:count]
            waiting = waiting[count:]

    def _request(self, job: _Job) -> Request:
        room = self._backend.context_limit - len(self._prompt)
        previous = job.recording.previous[-room:] if room > 0 else ()
        return Request(job.piece.audio, job.recording.language, self._prompt + previous)

    def _learn(self, recording: Recording, heard: Heard) -> None:
        if recording.language == AUTO and heard.language and heard.best[0].ids:
            recording.language = heard.language
        if self._search.previous_text:  # Text that went wrong would lead the next piece astray too.
            kept = (recording.previous + heard.best[0].ids)[-self._backend.context_limit :]
            recording.previous = () if heard.notes else kept

    def _count(self, piece: Piece) -> None:
        self._advance((piece.end - piece.start) / self._rate)

    def _add(self, assembly: Assembly, job: _Job, heard: Heard) -> None:
        assembly.add(job.piece, [self._reading(job.piece, labels) for labels in heard.best])
        for note in heard.notes:
            start, end = ((job.piece.offset + sample) / self._rate for sample in (note.start, note.end))
            job.recording.warn(f"From {start:.1f} to {end:.1f} s, {note.text}.")

    def _reading(self, piece: Piece, labels: Decoded) -> Reading:
        start, end = piece.offset / self._rate, (piece.offset + len(piece.audio)) / self._rate
        frame_seconds = self._backend.frame_seconds
        if self._in_segments:
            return Reading(to_segment_words(labels, self._piece_bytes, frame_seconds, start), labels.score)
        return Reading(to_words(labels, self._piece_bytes, frame_seconds, start, end), labels.score)
