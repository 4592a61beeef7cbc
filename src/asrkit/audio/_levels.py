"""Averaging channels, and warning of audio that decodes well but that no model can hear."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

import numpy as np

from asrkit._console import log
from asrkit.errors import AudioError

# Beyond the scale of any integer format. Not far above, a spectrum's power overflows float32.
HUGE_PEAK = 2.0**32
# Channels cancel when their average has under this share of the power that unrelated ones would leave.
_CANCELLED_SHARE = 0.1


class AudioWarning(NamedTuple):
    kind: Literal["cancelling_channels", "huge_samples"]
    message: str


_collected: ContextVar[list[AudioWarning] | None] = ContextVar("audio_warnings", default=None)


@contextmanager
def collect_warnings() -> Iterator[list[AudioWarning]]:
    """Gather the warnings about the audio that this thread reads, in place of logging them."""
    warnings: list[AudioWarning] = []
    token = _collected.set(warnings)
    try:
        yield warnings
    finally:
        _collected.reset(token)


class Levels:
    """Averages a recording's blocks, and keeps track of their levels."""

    def __init__(self) -> None:
        self._peak = self._power = self._unrelated_power = 0.0

    def downmix(self, block: np.ndarray) -> np.ndarray:
        """`[frames, channels]` to `[frames]`."""
        if not np.isfinite(peak := np.abs(block).max()):
            raise AudioError("holds NaN or infinite samples")
        self._peak = max(self._peak, float(peak))
        channels = block.shape[1]
        if channels == 1:
            return np.ascontiguousarray(block[:, 0])
        mono = sum((block[:, index] / channels for index in range(1, channels)), block[:, 0] / channels)
        self._power += np.square(mono, dtype=np.float64).sum()
        self._unrelated_power += np.square(block, dtype=np.float64).sum() / channels**2
        return mono

    def warn(self, name: str) -> None:
        if self._power < _CANCELLED_SHARE * self._unrelated_power:
            cause = "its channels cancel when they are averaged, so little or nothing is heard"
            _warn(AudioWarning("cancelling_channels", f"{name}: {cause}. Pick one channel."))
        if self._peak > HUGE_PEAK:
            cause = f"its samples reach {self._peak:.0e}, and audio lies within ±1"
            _warn(AudioWarning("huge_samples", f"{name}: {cause}. Scale it, or export it again."))


def _warn(warning: AudioWarning) -> None:
    if (collected := _collected.get()) is None:
        log.warning("%s", warning.message)
    else:
        collected.append(warning)
