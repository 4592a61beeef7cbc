"""Speech and pauses in audio that arrives bit by bit."""

from typing import Literal, NamedTuple

import numpy as np
import soxr

from asrkit.inference._detector import RATE, TICK, VoiceDetector
from asrkit.inference._speech import SHORTEST_TICKS, runs

_WINDOW, _HOP = 3 * RATE, RATE // 4
_UNSURE = 10 * TICK  # At a window's end, the network has not heard what follows.


class VoiceEvent(NamedTuple):
    """Speech has started, or has stopped for a pause, so many `seconds` into the stream."""

    kind: Literal["start", "stop"]
    seconds: float


class VoiceStream:
    """Follows one live stream. Four times a second it hears the last three, so its cost stays the same.

    Args:
        sample_rate: Of the audio that `feed` takes.
        pause_seconds: How long speech must have ceased before it has stopped.
        threshold: The probability from which on a moment is speech.

    Attributes:
        speaking: Whether the last event was a start.
    """

    def __init__(
        self, detector: VoiceDetector, sample_rate: int, *, pause_seconds: float = 0.5, threshold: float = 0.5
    ) -> None:
        self._detector, self._threshold, self._pause = detector, threshold, round(pause_seconds * RATE)
        self._resampler = soxr.ResampleStream(sample_rate, RATE, 1)
        self._window = self._pending = np.empty(0, np.float32)
        self._samples = self._speech_end = 0
        self.speaking = False

    def feed(self, audio: np.ndarray) -> list[VoiceEvent]:
        """Take the next mono float32 samples, of any number. Starts and stops alternate."""
        pending, events = np.concatenate([self._pending, self._resampler.resample_chunk(audio)]), []
        whole = len(pending) // _HOP * _HOP
        for hop in pending[:whole].reshape(-1, _HOP):
            events += self._step(hop)
        self._pending = pending[whole:]
        return events

    def _step(self, hop: np.ndarray) -> list[VoiceEvent]:
        self._window, self._samples = np.concatenate([self._window, hop])[-_WINDOW:], self._samples + _HOP
        if self._samples < RATE:  # Too little to judge by. The next windows hold it too.
            return []
        offset, sure, events = self._samples - len(self._window), self._samples - _UNSURE, []
        voiced = self._detector.speakers(self._window)[: -_UNSURE // TICK, 0] > self._threshold
        for first, last in runs(voiced):
            start, end = offset + first * TICK, offset + last * TICK
            # Only the latest second is open to question.
            start = max(start, self._speech_end, self._samples - RATE)
            if end - start < (TICK if self.speaking else SHORTEST_TICKS * TICK):
                continue
            if not self.speaking:
                events.append(VoiceEvent("start", start / RATE))
            self.speaking, self._speech_end = True, end
        if self.speaking and sure - self._speech_end >= max(self._pause, TICK):
            events.append(VoiceEvent("stop", self._speech_end / RATE))
            self.speaking = False
        return events
