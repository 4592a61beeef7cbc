"""Where a recording can be cut. The teacher says between which words, and the signal says exactly where."""

import itertools
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from asrkit.audio import collect_warnings, stream_audio
from asrkit.labelling._words import Heard

_RATE, _TICKS_PER_SECOND = 16000, 100
_NARROW_TICKS, _WIDE_TICKS = 15, 40  # Longer than the closure of a stop; as long as a breath.
_SLIGHT_DB, _CLEAR_DB = 10.0, 30.0  # How far below the speech around it a pause lies.
_MARGIN_SECONDS = 0.5  # The most that a piece keeps of a long gap.
_DB_PER_SECOND = 30.0  # What a cut pays for lying inside a word, by the teacher's times.


class Boundary(NamedTuple):
    """The place between two words. A piece that ends there does so at `end`, and the next begins at `start`.

    `pause` is 0 in running speech, and 1 or more at a clear pause. A piece must end where another speaker
    or language begins, which `is_change` tells.
    """

    end: float
    start: float
    pause: float
    is_change: bool = False


class Loudness:
    """A recording's level every 10 ms. Its blocks are at 16 kHz and, but for the last, of whole seconds."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        size, samples, powers = _RATE // _TICKS_PER_SECOND, 0, [np.empty(0)]
        for block in blocks:
            samples += len(block)
            powers.append(np.pad(block, (0, -len(block) % size)).reshape(-1, size).var(1, dtype=np.float64))
        power = np.concatenate(powers)
        smoothed = (uniform_filter1d(power, ticks).clip(1e-10) for ticks in (_NARROW_TICKS, _WIDE_TICKS))
        self._decibels = np.mean([10 * np.log10(each) for each in smoothed], axis=0)
        self.seconds = samples / _RATE

    @classmethod
    def of_file(cls, path: str | os.PathLike[str], channel: int | None) -> "Loudness":
        with collect_warnings():  # The teacher has read it, and has given them.
            return cls(stream_audio(path, sample_rate=_RATE, channel=channel))

    def boundaries(self, words: Sequence[Heard]) -> list[Boundary | None]:
        """One before each word, and one after the last. None where the teacher gave no time to cut at."""
        start, end = self._before(words[0]), self._after(words[-1])
        between = (
            None if right.joined else self._between(left, right) for left, right in itertools.pairwise(words)
        )
        return [Boundary(start, start, 1.0), *between, Boundary(end, end, 1.0)]

    def _between(self, left: Heard, right: Heard) -> Boundary:
        gap = max(0.0, right.start - left.end)
        if gap > 2 * _MARGIN_SECONDS:
            return Boundary(self._after(left), self._before(right), 1 + gap)
        # Times are rough, and some teachers count a pause to the word beside it.
        first, last = (left.start + left.end) / 2, (right.start + right.end) / 2
        times, levels = self._span(first, last)
        inside = np.maximum(left.end - times, times - right.start).clip(0)
        best = (levels + _DB_PER_SECOND * inside).argmin()
        depth = self._span(first - 1, last + 1)[1].max() - levels[best]
        pause = np.clip((depth - _SLIGHT_DB) / (_CLEAR_DB - _SLIGHT_DB), 0, 1.5) + gap
        return Boundary(float(times[best]), float(times[best]), float(pause))

    def _before(self, word: Heard) -> float:
        if word.start <= _MARGIN_SECONDS:
            return 0.0
        times, levels = self._span(word.start - _MARGIN_SECONDS, word.start - _MARGIN_SECONDS / 4)
        return float(times[levels.argmin()])

    def _after(self, word: Heard) -> float:
        if word.end >= self.seconds - _MARGIN_SECONDS:
            return self.seconds
        times, levels = self._span(word.end + _MARGIN_SECONDS / 4, word.end + _MARGIN_SECONDS)
        return float(times[levels.argmin()])

    def _span(self, start: float, end: float) -> tuple[np.ndarray, np.ndarray]:
        """The times and levels from `start` to `end`; at least one."""
        first, last = (
            min(max(round(time * _TICKS_PER_SECOND), 0), len(self._decibels) - 1) for time in (start, end)
        )
        ticks = np.arange(first, max(first, last) + 1)
        return ticks / _TICKS_PER_SECOND, self._decibels[ticks]
