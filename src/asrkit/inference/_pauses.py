"""Pauses by loudness alone, for where no voice detector runs, or it finds none."""

import numpy as np

from asrkit.inference._speech import Speech, levels, runs

_TICK_SECONDS = 0.01
_PAUSE_TICKS, _BREAK_TICKS, _WIDE_TICKS = 30, 50, 100
_PAUSE_DB = 20.0  # How far a pause lies below the loud parts around it.


class Loudness:
    """Where a stretch of audio is quiet. Places are in samples."""

    def __init__(self, audio: np.ndarray, rate: int) -> None:
        self._tick = round(_TICK_SECONDS * rate)
        self._power = 10 ** (levels(audio, self._tick) / 10)
        self._pause_level = np.percentile(self._around(_PAUSE_TICKS), 90) - _PAUSE_DB

    def _around(self, ticks: int) -> np.ndarray:
        padded = np.pad(self._power, (ticks // 2, ticks // 2 - 1), "reflect")
        return 10 * np.log10(np.convolve(padded, np.full(ticks, 1 / ticks), "valid") + 1e-10)

    def quietest(self, earliest: int, latest: int) -> tuple[int, bool]:
        """The quietest place, and whether that is a pause."""
        near, first, last = self._around(_PAUSE_TICKS), earliest // self._tick, latest // self._tick
        # Of equally quiet places, as in digital silence, the last makes the fewest pieces.
        best = last - int((near + self._around(_WIDE_TICKS))[last:first:-1].argmin())
        return best * self._tick, bool(near[best] < self._pause_level)

    def first_break(self, earliest: int) -> int | None:
        """The middle of the first pause that is long enough to part two utterances."""
        for first, last in runs(self._around(_BREAK_TICKS) < self._pause_level):
            if first >= earliest // self._tick + _BREAK_TICKS:
                return (first + last) // 2 * self._tick
        return None

    def sounds(self) -> list[tuple[int, int]]:
        """Where each stretch between two pauses begins and ends."""
        loud = runs(self._around(_PAUSE_TICKS) >= self._pause_level)
        return [(first * self._tick, last * self._tick) for first, last in loud]


def middle_pause(audio: np.ndarray, rate: int) -> int:
    """The quietest place in the middle half."""
    return Loudness(audio, rate).quietest(len(audio) // 4, 3 * len(audio) // 4)[0]


def audible(audio: np.ndarray, rate: int, offset: int) -> list[Speech]:
    """What would pass for speech in samples that begin at `offset`."""
    if len(audio) < _PAUSE_TICKS * _TICK_SECONDS * rate:
        return []
    sounds = Loudness(audio, rate).sounds()
    return [Speech((offset + start) / rate, (offset + end) / rate) for start, end in sounds]
