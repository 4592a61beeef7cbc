"""Decoding any number of recordings, of any length, in batches and in bounded memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from asrkit._console import note_progress
from asrkit.decoding import Decoded
from asrkit.errors import AudioError
from asrkit.inference._backend import Backend
from asrkit.inference._joining import Assembly, Reading
from asrkit.inference._pieces import Piece, is_silent
from asrkit.inference._search import Search
from asrkit.inference._transcript import Transcript
from asrkit.inference._words import to_words
from asrkit.text import Scorer

Advance = Callable[[float], None]

_POOL_BATCHES = 6  # Batches' worth of audio that is read ahead, so that it can be sorted by length.
_MAX_ROWS = 32
_MAX_PADDED_ROWS = 8  # For a network that pads every row to its full length. Each hypothesis counts.


class BatchDecoder:
    """Runs one search over many recordings. `advance` is told of the seconds of audio that are done."""

    def __init__(
        self,
        backend: Backend,
        piece_bytes: Sequence[bytes],
        search: Search,
        scorer: Scorer | None,
        batch_seconds: float,
        advance: Advance,
    ) -> None:
        self._backend, self._piece_bytes, self._search, self._scorer = backend, piece_bytes, search, scorer
        self._rate, self._advance = backend.sample_rate, advance
        self._batch_samples = round(batch_seconds * self._rate)
        self._rows = max(1, _MAX_PADDED_ROWS // search.width) if backend.max_samples else _MAX_ROWS

    def run(self, recordings: Iterable[Iterable[Piece]]) -> Iterator[Transcript | AudioError]:
        """For each recording in turn, its transcript or the reason why it cannot be read."""
        nbest = None if self._search.is_greedy else self._search.nbest
        assembly = Assembly(self._rate, nbest)
        for pool in self._pools(recordings):
            readings = iter(self._read([item for item in pool if isinstance(item, Piece)]))
            for item in pool:
                if isinstance(item, Piece):
                    assembly.add(item, next(readings))
                if isinstance(item, AudioError) or item.last:
                    yield item if isinstance(item, AudioError) else assembly.transcript()
                    assembly = Assembly(self._rate, nbest)
            pool.clear()

    def _pools(self, recordings: Iterable[Iterable[Piece]]) -> Iterator[list[Piece | AudioError]]:
        pool: list[Piece | AudioError] = []
        samples = 0
        for pieces in recordings:
            try:
                for piece in pieces:
                    pool.append(piece)
                    samples += len(piece.audio)
                    if samples >= _POOL_BATCHES * self._batch_samples:
                        yield pool
                        pool, samples = [], 0
            except AudioError as error:
                pool.append(error)
        yield pool

    def _read(self, pieces: list[Piece]) -> list[list[Reading]]:
        readings = [[Reading([])] for _ in pieces]
        waiting = []
        for index, piece in enumerate(pieces):
            if is_silent(piece.audio, self._rate):  # Some models, Whisper above all, would invent words.
                self._advance((piece.end - piece.start) / self._rate)
            else:
                waiting.append(index)
        waiting.sort(key=lambda index: -len(pieces[index].audio))
        while waiting:
            fitting = self._batch_samples // len(pieces[waiting[0]].audio)
            count = self._rows if self._backend.max_samples else max(1, min(self._rows, fitting))
            batch, waiting = waiting[:count], waiting[count:]
            for index, found in zip(batch, self._decode([pieces[i].audio for i in batch]), strict=True):
                readings[index] = [self._reading(pieces[index], labels) for labels in found]
                self._advance((pieces[index].end - pieces[index].start) / self._rate)
            note_progress()
        return readings

    def _decode(self, waveforms: list[np.ndarray]) -> list[list[Decoded]]:
        lengths = np.array(list(map(len, waveforms)), np.int32)
        audio = np.stack([np.pad(x, (0, lengths.max() - len(x))) for x in waveforms])
        if self._search.is_greedy:
            return [[labels] for labels in self._backend.greedy(audio, lengths)]
        return self._backend.beam(audio, lengths, self._search.width, self._scorer, self._search.ctc_weight)

    def _reading(self, piece: Piece, labels: Decoded) -> Reading:
        start, end = piece.offset / self._rate, (piece.offset + len(piece.audio)) / self._rate
        return Reading(
            to_words(labels, self._piece_bytes, self._backend.frame_seconds, start, end), labels.score
        )
