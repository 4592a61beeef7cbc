"""Cutting a long recording into pieces that a model can take, at pauses where there are any."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

_TICK_SECONDS = 0.01
_PAUSE_TICKS, _LONG_PAUSE_TICKS = 30, 100
_PAUSE_DB = 20.0  # How far a pause lies below the loud parts around it.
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
    size = rate // 10
    if len(audio) < size:
        return not len(audio) or bool(_decibels(audio.var(dtype=np.float64)) < _FLOOR_DB)
    levels = _decibels(np.append(_power(audio, size), _power(audio[-size:], size)))
    steady = len(audio) >= rate // 2 and np.ptp(levels) < _STEADY_DB
    return bool(levels.max() < (_QUIET_DB if steady else _FLOOR_DB))


def _best_cut(audio: np.ndarray, rate: int, earliest: int, latest: int) -> tuple[int, bool]:
    """The quietest place between two samples, and whether that is a pause."""
    tick = round(_TICK_SECONDS * rate)
    power = _power(audio, tick)
    near, wide = (
        _decibels(
            np.convolve(np.pad(power, (ticks // 2, ticks // 2 - 1), "reflect"), np.ones(ticks), "valid")
            / ticks
        )
        for ticks in (_PAUSE_TICKS, _LONG_PAUSE_TICKS)
    )
    # Of equally quiet places, as in digital silence, the last makes the fewest pieces.
    best = latest // tick - int((near + wide)[latest // tick : earliest // tick : -1].argmin())
    return best * tick, bool(near[best] < np.percentile(near, 90) - _PAUSE_DB)


def cut(blocks: Iterable[np.ndarray], rate: int, *, whole: int, longest: int, grid: int) -> Iterator[Piece]:
    """A recording of up to `whole` samples as one piece, or else as pieces of up to `longest`.

    Pieces begin on multiples of `grid`. Where a cut finds no pause, the pieces on both sides reach across it.
    """
    overlap = min(round(_OVERLAP_SECONDS * rate), longest // 6) // grid * grid
    audio, offset, start = np.empty(0, np.float32), 0, 0
    for block in blocks:
        audio = np.concatenate([audio, block]) if len(audio) else block
        while len(audio) > (longest if start else whole):
            place, pause = _best_cut(audio[:longest], rate, longest // 3 + grid, longest - overlap - 1)
            place, reach = place // grid * grid, 0 if pause else overlap
            yield Piece(audio[: place + reach].copy(), offset, start, offset + place, last=False)
            audio, offset, start = audio[place - reach :], offset + place - reach, offset + place
    yield Piece(audio, offset, start, offset + len(audio), last=True)
