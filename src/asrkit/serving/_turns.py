"""Cutting live audio into turns of speech. The cuts do not depend on how the audio is split into events."""

from typing import NamedTuple

import numpy as np

from asrkit.inference import VoiceDetector, VoiceStream
from asrkit.serving._session import TurnDetection

_STEP_SECONDS = 0.05
_HELD_SECONDS = 0.15  # The detector has not judged the latest audio, and the next turn may begin in it.
_DETECTOR_RATE, _RESAMPLING_SECONDS = 16000, 0.12  # At any other rate it is this much further behind.
_START_LAG, _STOP_LAG = 1.5, 0.5  # The seconds within which it reports a start, and a full pause.
_LONGEST_SECONDS = 30.0
_PATIENT_SHARE, _DIP_POWER = 2 / 3, 0.03  # Past that share of the longest, any dip between words ends a turn.


class Started(NamedTuple):
    sample: int


class Stopped(NamedTuple):
    sample: int


Mark = Started | np.ndarray | Stopped


class _ByLoudness(VoiceDetector):
    """Finds pauses for a server that has no voice detector. Any sound is speech to it."""

    _TICK, _RANGE_DB, _SILENCE_DB = _DETECTOR_RATE // 100, 25.0, -55.0

    def speakers(self, audio: np.ndarray) -> np.ndarray:
        ticks = audio[: len(audio) // self._TICK * self._TICK].reshape(-1, self._TICK)
        levels = 10 * np.log10(ticks.var(axis=1, keepdims=True) + 1e-10)
        return (levels > max(levels.max() - self._RANGE_DB, self._SILENCE_DB)).astype(np.float32)


class TurnFinder:
    """Gives each turn as its start, its audio bit by bit, and its stop. It keeps a few seconds of audio.

    Args:
        origin: The session's samples before the first that this is fed.
        grid: Turns start at multiples of this, so that a streaming model's chunks fall as in one stream.
        max_seconds: The server's limit on a turn.
    """

    def __init__(
        self,
        detector: VoiceDetector | None,
        settings: TurnDetection,
        *,
        rate: int,
        origin: int,
        grid: int,
        max_seconds: float,
    ) -> None:
        pause = settings.silence_duration_ms / 1000
        self._voice = VoiceStream(
            detector or _ByLoudness(), rate, pause_seconds=pause, threshold=settings.threshold
        )
        self._rate, self._origin, self._grid = rate, origin, grid
        held = _HELD_SECONDS + (0 if rate == _DETECTOR_RATE else _RESAMPLING_SECONDS)
        self._step, self._held = round(_STEP_SECONDS * rate), round(held * rate)
        self._prefix, self._pause = settings.prefix_padding_ms * rate // 1000, round(pause * rate)
        self._kept = round(_START_LAG * rate) + max(self._prefix + grid, self._pause)
        self._longest = round(min(_LONGEST_SECONDS, max_seconds) * rate)
        self._audio = np.empty(0, np.float32)
        # Places in the session: of `_audio[0]`; up to which audio is judged, and given; of the next start.
        self._first = self._judged = self._given = self._earliest = origin
        self._start: int | None = None
        self._energy, self._was_cut = 0.0, False

    def feed(self, samples: np.ndarray) -> list[Mark]:
        self._audio, marks = np.concatenate([self._audio, samples]), []
        while self._judged + self._step <= self._first + len(self._audio):
            marks += self._judge_step()
        surplus = max(0, self._judged - self._kept - self._first)
        self._audio, self._first = self._audio[surplus:], self._first + surplus
        return marks

    def rest(self) -> np.ndarray:
        """The latest audio, which no turn has been given."""
        return self._audio[max(0, self._given - self._first) :]

    def _judge_step(self) -> list[Mark]:
        events = self._voice.feed(self._between(self._judged, self._judged + self._step))
        self._judged += self._step
        marks: list[Mark] = []
        for event in events:
            place = self._origin + round(event.seconds * self._rate)
            if event.kind == "start":
                padded = (place - self._prefix) // self._grid * self._grid
                marks.append(self._open(max(padded, min(self._earliest, place))))
                continue
            if self._was_cut and place > self._given + self._step:
                marks.append(self._open(self._given))
            if self._start is not None:
                marks += [self._give(), Stopped(self._given)]
            self._start, self._was_cut, self._earliest = None, False, place + self._pause // 2
        # The dip at which a turn was cut may prove to be a pause, and then no turn follows.
        if self._was_cut and self._judged - self._given > self._pause + _STOP_LAG * self._rate:
            marks.append(self._open(self._given))
        if self._start is not None:
            marks.append(self._give())
            if self._is_overdue(self._given - self._start):
                marks.append(Stopped(self._given))
                self._start, self._was_cut = None, True
        return marks

    def _open(self, place: int) -> Started:
        self._start = self._given = place
        self._energy, self._was_cut = 0.0, False
        return Started(place)

    def _give(self) -> np.ndarray:
        audio = self._between(self._given, max(self._given, self._judged - self._held))
        self._given += len(audio)
        self._energy += float(np.square(audio).sum())
        return audio

    def _is_overdue(self, samples: int) -> bool:
        """For one who never pauses."""
        if samples < _PATIENT_SHARE * self._longest:
            return False
        around = self._between(max(self._first, self._given - self._step), self._given + self._step)
        is_dip = np.square(around).mean() * samples < _DIP_POWER * self._energy
        return is_dip or samples + self._step > self._longest

    def _between(self, start: int, end: int) -> np.ndarray:
        return self._audio[start - self._first : end - self._first]
