"""Cutting a long recording into pieces that a model can take, at pauses where there are any."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

_TICK_SECONDS = 0.01
_PAUSE_TICKS, _BREAK_TICKS, _WIDE_TICKS = 30, 50, 100
_PAUSE_DB = 20.0  # How far a pause lies below the loud parts around it.
_BELOW_PEAK_DB = 25.0
_OVERLAP_SECONDS = 1.5
_FLOOR_DB, _QUIET_DB, _STEADY_DB = -80.0, -35.0, 6.0


@dataclass(frozen=True)
class Piece:
    """Samples from `offset` on. It answers for `start` to `end`; the rest is shared with its neighbours.

    All three count samples from the recording's beginning.
    """

    audio: np.ndarray
    offset: int
    start: int
    end: int
    last: bool


def _power(audio: np.ndarray, size: int) -> np.ndarray:
    """Of each `size` samples, without any constant offset."""
    return audio[: len(audio) // size * size].reshape(-1, size).var(1, dtype=np.float64)


def _decibels(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power + 1e-10)


def is_silent(audio: np.ndarray, rate: int) -> bool:
    """Whether the audio is empty, inaudible, or a steady low hiss or hum. Faint speech is not steady."""
    if not len(audio):
        return True
    size = min(rate // 10, len(audio))
    levels = _decibels(np.append(_power(audio, size), _power(audio[-size:], size)))
    return bool(levels.max() < (_QUIET_DB if np.ptp(levels) < _STEADY_DB else _FLOOR_DB))


class _Loudness:
    """Where a stretch of audio is quiet. Places are in samples."""

    def __init__(self, audio: np.ndarray, rate: int) -> None:
        self._tick = round(_TICK_SECONDS * rate)
        self._power = _power(audio, self._tick)
        self._pause_level = np.percentile(self.around(_PAUSE_TICKS), 90) - _PAUSE_DB

    def around(self, ticks: int) -> np.ndarray:
        padded = np.pad(self._power, (ticks // 2, ticks // 2 - 1), "reflect")
        return _decibels(np.convolve(padded, np.full(ticks, 1 / ticks), "valid"))

    def quietest(self, earliest: int, latest: int) -> tuple[int, bool]:
        """The quietest place, and whether that is a pause."""
        near, first, last = self.around(_PAUSE_TICKS), earliest // self._tick, latest // self._tick
        # Of equally quiet places, as in digital silence, the last makes the fewest pieces.
        best = last - int((near + self.around(_WIDE_TICKS))[last:first:-1].argmin())
        return best * self._tick, bool(near[best] < self._pause_level)

    def first_break(self, earliest: int) -> int | None:
        """The middle of the first pause that is long enough to part two utterances."""
        quiet = self.around(_BREAK_TICKS) < self._pause_level
        starts = np.flatnonzero(quiet[1:] & ~quiet[:-1]) + 1
        start = next((int(tick) for tick in starts if tick >= earliest // self._tick + _BREAK_TICKS), None)
        if start is None:
            return None
        return (start + int(np.append(quiet[start:], False).argmin()) // 2) * self._tick


def middle_pause(audio: np.ndarray, rate: int) -> int:
    """The quietest place in the middle half."""
    return _Loudness(audio, rate).quietest(len(audio) // 4, 3 * len(audio) // 4)[0]


def quiet_stretches(audio: np.ndarray, rate: int) -> list[tuple[int, int]]:
    """Where each stretch that is far below the loudest part begins and ends."""
    tick = round(_TICK_SECONDS * rate)
    if len(audio) < _PAUSE_TICKS * tick:
        return []
    levels = _Loudness(audio, rate).around(_PAUSE_TICKS)
    edges = np.flatnonzero(np.diff(levels < levels.max() - _BELOW_PEAK_DB, prepend=False, append=False))
    return [(start * tick, end * tick) for start, end in edges.reshape(-1, 2).tolist()]


def cut(
    blocks: Iterable[np.ndarray], rate: int, *, whole: int, longest: int, grid: int, at_breaks: bool = False
) -> Iterator[Piece]:
    """A recording of up to `whole` samples as one piece, or else as pieces of up to `longest`.

    Pieces begin on multiples of `grid`. Where a cut finds no pause, the pieces on both sides reach across it.
    With `at_breaks`, a piece ends at its first long pause, however early that comes.
    """
    overlap = min(round(_OVERLAP_SECONDS * rate), longest // 6) // grid * grid
    audio, offset, start = np.empty(0, np.float32), 0, 0
    for block in blocks:
        audio = np.concatenate([audio, block]) if len(audio) else block
        while len(audio) > (longest if start else whole):
            loudness = _Loudness(audio[:longest], rate)
            place, pause = loudness.first_break(start - offset + grid) if at_breaks else None, True
            if place is None:
                place, pause = loudness.quietest(longest // 3 + grid, longest - overlap - 1)
            place, reach = place // grid * grid, 0 if pause else overlap
            yield Piece(audio[: place + reach].copy(), offset, start, offset + place, last=False)
            audio, offset, start = audio[place - reach :], offset + place - reach, offset + place
    yield Piece(audio, offset, start, offset + len(audio), last=True)
