"""Where a recording of any length holds speech, how loud that is, and where the speaker changes."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import soxr

from asrkit.audio import has_speech
from asrkit.inference._detector import RATE, TICK, WINDOW, VoiceDetector

# A tick is 10 ms.
SHORTEST_TICKS = 12  # Of speech, and of a pause.
_TURN_TICKS = 50  # Another voice that lasts less does not take the turn.
_CONTEXT_TICKS, _LOOKAHEAD_TICKS = 150, 30
_MASKED_TICKS, _MASKED_DB, _CLEARLY_VOICED = 100, 10.0, 0.8
_SURE_ALONE = 0.88  # Alone, a breath gets up to about 0.85.
_FLOOR_DB, _STEADY_DB = -80.0, 5.0
_LEVEL_TICKS = 10
_NOBODY = -1


@dataclasses.dataclass(frozen=True)
class Speech:
    """One speaker's speech between two pauses, in seconds.

    Attributes:
        level: Of its loud parts, in dBFS.
        probability: The detector's, on average.
    """

    start: float
    end: float
    level: float = 0.0
    probability: float = 1.0
    starts_turn: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start


def runs(mask: np.ndarray) -> list[tuple[int, int]]:
    """Where each run of true values begins and ends."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [(first, last) for first, last in edges.reshape(-1, 2).tolist()]


def levels(audio: np.ndarray, size: int) -> np.ndarray:
    """The dBFS of each `size` samples, without any constant offset."""
    frames = audio[: len(audio) // size * size].reshape(-1, size)
    return 10 * np.log10(frames.var(1, dtype=np.float64) + 1e-12)


def _loud_level(audio: np.ndarray) -> float:
    return float(np.percentile(levels(audio, min(_LEVEL_TICKS * TICK, len(audio))), 90))


class SpeechTracker:
    """Runs the detector over a recording, a window at a time.

    The network numbers the speakers anew in each window. So a window opens with the last speech that was
    heard, however long ago, which shows whether the same speaker goes on.

    Attributes:
        speech: What has been found. The last may still grow. The caller removes what it is done with.
        known: The seconds that have been judged.
    """

    def __init__(self, detector: VoiceDetector, sample_rate: int) -> None:
        self._detector, self._resampler = detector, soxr.ResampleStream(sample_rate, RATE, 1)
        self._pending = self._context = np.empty(0, np.float32)
        self._ticks = 0
        self.speech: list[Speech] = []

    @property
    def known(self) -> float:
        return self._ticks * TICK / RATE

    def feed(self, audio: np.ndarray) -> None:
        self._take(self._resampler.resample_chunk(audio))

    def finish(self) -> None:
        self._take(self._resampler.resample_chunk(self._pending[:0], last=True))
        if len(self._pending) >= TICK:
            self._judge(self._pending, len(self._pending) // TICK)

    def _take(self, audio: np.ndarray) -> None:
        self._pending = np.concatenate([self._pending, audio])
        while len(self._pending) > (room := WINDOW - len(self._context)):
            self._judge(self._pending[:room], room // TICK - _LOOKAHEAD_TICKS)

    def _judge(self, audio: np.ndarray, ticks: int) -> None:
        """Settle the first `ticks` of `audio`."""
        window, known = np.concatenate([self._context, audio]), len(self._context) // TICK
        probabilities = self._unmasked(window, known)
        before, probabilities = probabilities[:known], probabilities[known:]
        speaker = int(before[:, 1:].sum(0).argmax()) if known else _NOBODY
        goes_on = bool(self.speech) and self.speech[-1].end == self.known
        for who, group in itertools.groupby(_voices(probabilities, goes_on), lambda voice: voice[2]):
            spans = [(first, last) for first, last, _ in group]
            is_turn = who != speaker and sum(last - first for first, last in spans) >= _TURN_TICKS
            if (
                who != speaker
                and not is_turn
                and ticks - _TURN_TICKS < spans[0][0] < ticks < len(probabilities)
            ):
                ticks = spans[0][0]  # The next window will show whether this voice takes the turn.
            if spans[0][0] >= ticks:
                break
            starts_turn = is_turn and speaker != _NOBODY
            if is_turn:
                speaker, self._context = who, self._context[:0]
            for first, last in ((first, min(last, ticks)) for first, last in spans if first < ticks):
                heard = audio[first * TICK : last * TICK]
                if who == speaker:
                    self._context = np.concatenate([self._context, heard])[-_CONTEXT_TICKS * TICK :]
                start, end = ((self._ticks + tick) * TICK / RATE for tick in (first, last))
                probability = float(probabilities[first:last, 0].mean())
                self._add(Speech(start, end, _loud_level(heard), probability, starts_turn))
                starts_turn = False
        self._pending, self._ticks = self._pending[ticks * TICK :], self._ticks + ticks

    def _unmasked(self, window: np.ndarray, known: int) -> np.ndarray:
        """The network scales a window by its loudest sound, so what is far quieter is heard again alone."""
        probabilities, size = self._detector.speakers(window), _LEVEL_TICKS * TICK
        decibels = levels(window, size)
        if len(decibels) < _MASKED_TICKS // _LEVEL_TICKS:
            return probabilities
        voiced = probabilities[: len(decibels) * _LEVEL_TICKS, 0].reshape(-1, _LEVEL_TICKS).max(1)
        masked = (voiced < _CLEARLY_VOICED) & (decibels < decibels.max() - _MASKED_DB)
        for first, last in runs(masked):
            if (last - first) * _LEVEL_TICKS < _MASKED_TICKS or last * _LEVEL_TICKS <= known:
                continue
            low, high = np.percentile(decibels[first:last], [10, 80])
            if high <= _FLOOR_DB or high - low <= _STEADY_DB:
                continue
            audio = window[first * size : last * size]
            alone = self._detector.speakers(audio)[:, 0]
            stretch, found = probabilities[first * _LEVEL_TICKS : last * _LEVEL_TICKS], alone[alone > 0.5]
            is_more = len(found) > (stretch[:, 0] > 0.5).sum()
            if is_more and (found.mean() > _SURE_ALONE or has_speech(audio, RATE)):
                stretch[:] = 0
                unused = 1 + probabilities[:, 1:].sum(0).argmin()  # It is another voice than the loud ones.
                stretch[:, [0, unused]] = alone[:, None]
        return probabilities

    def _add(self, new: Speech) -> None:
        old = self.speech[-1] if self.speech else None
        if old is None or new.starts_turn or new.start - old.end >= SHORTEST_TICKS * TICK / RATE:
            self.speech.append(new)
            return
        share = new.seconds / (old.seconds + new.seconds)
        self.speech[-1] = dataclasses.replace(
            old,
            end=new.end,
            level=old.level + share * (new.level - old.level),
            probability=old.probability + share * (new.probability - old.probability),
        )


def _voices(probabilities: np.ndarray, goes_on: bool) -> Iterator[tuple[int, int, int]]:
    """The first and last tick of each run of one speaker, and who that is.

    Blips are left out, but for one with which the last window's speech `goes_on`.
    """
    for start, end in runs(probabilities[:, 0] > 0.5):
        if end - start < SHORTEST_TICKS and not (goes_on and start == 0):
            continue
        who = probabilities[start:end, 1:].argmax(1)
        edges = [0, *(np.flatnonzero(np.diff(who)) + 1).tolist(), len(who)]
        for first, last in itertools.pairwise(edges):
            yield start + first, start + last, int(who[first])
