"""Cutting live audio into turns of speech. The cuts do not depend on how the audio is split into events."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asrkit.inference import VoiceDetector
from asrkit.serving._session import TurnDetection
from asrkit.serving._voice import TICK_SECONDS, WINDOW_SECONDS, speech_ticks

_STEP_SECONDS, _HOP_SECONDS = 0.05, 0.25  # The detector runs at each hop, and at the step that ends a pause.
_OPEN_SECONDS = 1.0  # Only the latest audio is open to question, and less is too little to judge by.
_UNSURE_SECONDS = 0.1  # At a window's end, the detector has not heard what follows.
_SHORTEST_TICKS = 12  # Of a sound that starts a turn.
_LONGEST_SECONDS = 30.0
_PATIENT_SHARE, _DIP_POWER = 2 / 3, 0.03  # Past that share of the longest, any dip between words ends a turn.


class Started(NamedTuple):
    sample: int


class Stopped(NamedTuple):
    sample: int


Mark = Started | np.ndarray | Stopped


class TurnFinder:
    """Gives each turn as its start, its audio bit by bit, and its stop. It keeps a few seconds of audio.

    Places are counted in samples from the session's start.

    Args:
        origin: The place of the first sample that this is fed.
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
        self._detector, self._threshold, self._rate, self._grid = detector, settings.threshold, rate, grid
        self._prefix = self._samples(settings.prefix_padding_ms / 1000)
        self._pause = self._samples(max(settings.silence_duration_ms / 1000, _STEP_SECONDS))
        self._step, self._unsure = self._samples(_STEP_SECONDS), self._samples(_UNSURE_SECONDS)
        self._window, self._open = self._samples(WINDOW_SECONDS), self._samples(_OPEN_SECONDS)
        self._longest = self._samples(min(_LONGEST_SECONDS, max_seconds))
        self._audio, self._first = np.empty(0, np.float32), origin
        self._now = self._judged = self._given = self._speech_end = self._earliest = self._last_pause = origin
        self._start: int | None = None
        self._energy = 0.0

    def feed(self, samples: np.ndarray) -> list[Mark]:
        self._audio, marks = np.concatenate([self._audio, samples]), []
        while self._now + self._step <= self._first + len(self._audio):
            self._now += self._step
            marks += self._advance()
        kept = max(self._window, self._open + self._prefix + self._grid)
        first = max(self._first, self._now - kept)
        self._audio, self._first = self._audio[first - self._first :], first
        return marks

    def rest(self) -> np.ndarray:
        """The latest audio, which no turn has been given."""
        return self._audio[max(0, self._given - self._first) :]

    def _advance(self) -> list[Mark]:
        marks: list[Mark] = []
        is_due = self._now - self._judged >= self._samples(_HOP_SECONDS) or self._has_paused()
        if is_due and self._now - self._first >= self._open:
            marks += self._judge()
        if self._start is None:
            return marks
        audio = self._between(self._given, self._now - self._unsure)
        self._given += len(audio)
        self._energy += float(np.square(audio).sum())
        marks.append(audio)
        if self._has_paused():
            self._start = None
            self._earliest = self._last_pause = self._speech_end + self._pause // 2
        elif self._is_overdue(self._given - self._start):
            self._start, self._earliest = None, self._given
        return marks if self._start is not None else [*marks, Stopped(self._given)]

    def _judge(self) -> list[Mark]:
        """Move the speech's end on, and start a turn if none is under way."""
        self._judged, in_turn = self._now, self._start is not None
        # The last turn is left out, since a loud voice would hide a quiet one that follows it.
        first = max(self._first, self._now - self._window, min(self._last_pause, self._now - self._open))
        window = self._between(first, self._now)
        voiced = speech_ticks(self._detector, window, self._rate, self._threshold, in_turn=in_turn)
        places = first + np.round(np.arange(len(voiced)) * TICK_SECONDS * self._rate).astype(int)
        voiced &= places >= max(self._now - self._open, self._earliest)
        voiced &= places < self._now - self._unsure
        if not sliding_window_view(voiced, 1 if in_turn else _SHORTEST_TICKS).all(axis=1).any():
            return []
        start, end = int(places[voiced][0]), int(places[voiced][-1]) + self._samples(TICK_SECONDS)
        self._speech_end = max(self._speech_end, end)
        if in_turn:
            return []
        self._start = self._given = max((start - self._prefix) // self._grid * self._grid, self._earliest)
        self._energy = 0.0
        return [Started(self._start)]

    def _has_paused(self) -> bool:
        return self._start is not None and self._now - self._unsure - self._speech_end >= self._pause

    def _is_overdue(self, samples: int) -> bool:
        """For one who never pauses."""
        if samples < _PATIENT_SHARE * self._longest:
            return False
        around = self._between(self._given - self._step, self._given + self._step)
        is_dip = np.square(around).mean() * samples < _DIP_POWER * self._energy
        return is_dip or samples + self._step > self._longest

    def _between(self, start: int, end: int) -> np.ndarray:
        return self._audio[start - self._first : end - self._first]

    def _samples(self, seconds: float) -> int:
        return round(seconds * self._rate)
