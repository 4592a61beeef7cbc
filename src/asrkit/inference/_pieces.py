"""Cutting a recording into pieces that a model can take: its speech, parted at pauses where there are any."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from asrkit.inference._detector import VoiceDetector
from asrkit.inference._pauses import Loudness
from asrkit.inference._speech import Speech, SpeechTracker, levels

_OVERLAP_SECONDS = 1.5
_MARGIN_SECONDS = 0.5  # What a piece keeps of the pause on either side.
_NOISY_MARGIN_SECONDS, _NOISY_DB = 0.15, 15.0  # Less, if that is nearly as loud as the speech.
_GAP_SECONDS = 2.0  # A longer pause is left out, with whatever else sounds in it.
_BREAK_SECONDS = 0.4  # A pause that may part two utterances.
_PHRASE_SECONDS = 1.0  # Less tells nothing of a language.
_WORD_SECONDS = 0.5  # Less tells little of a level.
_LEVEL_CHANGE_DB = 15.0
_FAINT_DB, _AMPLIFIED_DB = -45.0, -30.0
_NO_SIGNAL = 2**-12  # From peak to peak: digital silence, with any dither.


@dataclasses.dataclass(frozen=True)
class Piece:
    """Samples from `offset` on. It answers for `start` to `end`; the rest is shared with its neighbours.

    All three count samples from the recording's beginning. Where nothing is said, it has no `audio`.

    Attributes:
        speech: What the voice detector has found in it, or `None` if there is no detector.
    """

    audio: np.ndarray
    offset: int
    start: int
    end: int
    last: bool
    speech: tuple[Speech, ...] | None = None

    @property
    def own_audio(self) -> np.ndarray:
        return self.audio[self.start - self.offset : self.end - self.offset]

    def speech_seconds(self, rate: int) -> float:
        return len(self.audio) / rate if self.speech is None else sum(each.seconds for each in self.speech)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Segmenter:
    """Keeps up to `whole` samples as one piece, and cuts more into pieces of up to `longest`.

    Pieces begin on multiples of `grid`. Where a cut finds no pause, the pieces on both sides reach across it.

    Attributes:
        at_breaks: In a longer recording, a piece ends at its first long pause, however early that comes.
        overlaps: False to cut hard where there is no pause.
    """

    rate: int
    whole: int
    longest: int
    grid: int
    at_breaks: bool = False
    overlaps: bool = True

    def cut(self, blocks: Iterable[np.ndarray], detector: VoiceDetector | None = None) -> Iterator[Piece]:
        """Pieces that tile the recording, and do not depend on the sizes of its blocks."""
        tracker = SpeechTracker(detector, self.rate) if detector else None
        audio, offset, start = np.empty(0, np.float32), 0, 0
        ahead = self.whole + 2 * _GAP_SECONDS * self.rate  # What a cut depends on.
        for block in itertools.chain(self._in_steps(blocks), [None]):
            is_over = block is None
            if block is not None:
                audio = np.concatenate([audio, block])
            if tracker:
                tracker.finish() if block is None else tracker.feed(block)
            total = offset + len(audio)
            while is_over or (tracker.known * self.rate if tracker else total) - offset > ahead:
                if tracker:
                    tracker.speech[:] = [each for each in tracker.speech if each.end * self.rate > start]
                    place, reach, is_speech = self._next(audio, offset, start, tracker, is_over)
                else:
                    (place, reach), is_speech = self._next_by_loudness(audio, offset, start), True
                last = is_over and place == total
                own = audio[: place + reach - offset] if is_speech else audio[:0]
                yield self._piece(Piece(own, offset, start, place, last), tracker)
                if last:
                    return
                audio, offset, start = audio[place - reach - offset :], place - reach, place

    def _in_steps(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Equal steps, so that the detector is never far ahead of the pieces that are asked for."""
        rest, size = np.empty(0, np.float32), 10 * self.rate
        for block in blocks:
            rest = np.concatenate([rest, block]) if len(rest) else block
            while len(rest) >= size:
                yield rest[:size]
                rest = rest[size:]
        yield rest

    def _piece(self, piece: Piece, tracker: SpeechTracker | None) -> Piece:
        audio, speech = piece.audio.copy(), None
        if tracker:
            start, end = piece.offset / self.rate, (piece.offset + len(audio)) / self.rate
            speech = tuple(
                dataclasses.replace(
                    each,
                    start=max(each.start, start),
                    end=min(each.end, end),
                    starts_turn=each.starts_turn and piece.start <= each.start * self.rate < piece.end,
                )
                for each in tracker.speech
                if min(each.end, end) > max(each.start, start)
            )
            audio = amplified(audio, speech) if speech else audio[:0]
        elif len(audio) and np.ptp(audio) < _NO_SIGNAL:
            audio = audio[:0]
        offset = piece.offset if len(audio) else piece.start
        return dataclasses.replace(piece, audio=audio, offset=offset, speech=speech)

    def _next(
        self, audio: np.ndarray, offset: int, start: int, tracker: SpeechTracker, is_over: bool
    ) -> tuple[int, int, bool]:
        """Where the next piece ends, how far it reaches beyond that, and whether it holds speech."""
        speech, total = tracker.speech, offset + len(audio)
        if not speech:
            return total if is_over else self._on_grid(tracker.known - _MARGIN_SECONDS), 0, False
        margin = self._margin(audio, offset, speech[0].start - _MARGIN_SECONDS, speech[0])
        if (begins := self._on_grid(speech[0].start - margin)) > start:
            return begins, 0, False

        is_short = is_over and total <= self.whole
        limit, pauses = offset + (self.whole if is_short else self.longest), []
        for count, (before, after) in enumerate(zip(speech, [*speech[1:], None], strict=True), 1):
            pause = after.start - before.end if after else math.inf
            margin = min(pause / 2, _MARGIN_SECONDS)
            if pause >= _GAP_SECONDS:
                margin = self._margin(audio, offset, before.end + _NOISY_MARGIN_SECONDS, before)
            place = min(
                self._on_grid(before.end + margin) + self.grid * (pause >= 2 * _MARGIN_SECONDS), total
            )
            if place > limit:
                break
            if place <= start:
                continue
            at_break = self.at_breaks and not is_short and pause >= _BREAK_SECONDS
            if (
                after is None
                or pause >= _GAP_SECONDS
                or at_break
                or _must_part(speech[:count], speech[count:])
            ):
                return place, 0, True
            if pause and place - offset > self.longest // 3:
                pauses.append((pause * (place - offset), place))  # Late ones make the fewest pieces.
        if pauses:
            return max(pauses)[1], 0, True
        return *self._quietest(Loudness(audio[: self.longest], self.rate), offset), True

    def _margin(self, audio: np.ndarray, offset: int, start: float, speech: Speech) -> float:
        """The seconds to keep beside `speech`, by the full margin's outer part, which begins at `start`."""
        first = round(start * self.rate) - offset
        size = round((_MARGIN_SECONDS - _NOISY_MARGIN_SECONDS) * self.rate)
        if first < 0 or first + size > len(audio):
            return _MARGIN_SECONDS
        is_noisy = levels(audio[first : first + size], size)[0] > speech.level - _NOISY_DB
        return _NOISY_MARGIN_SECONDS if is_noisy else _MARGIN_SECONDS

    def _next_by_loudness(self, audio: np.ndarray, offset: int, start: int) -> tuple[int, int]:
        if len(audio) <= (self.longest if start else self.whole):
            return offset + len(audio), 0
        loudness = Loudness(audio[: self.longest], self.rate)
        if self.at_breaks and (place := loudness.first_break(start - offset + self.grid)) is not None:
            return offset + place // self.grid * self.grid, 0
        return self._quietest(loudness, offset)

    def _quietest(self, loudness: Loudness, offset: int) -> tuple[int, int]:
        overlap = min(round(_OVERLAP_SECONDS * self.rate), self.longest // 6) // self.grid * self.grid
        place, is_pause = loudness.quietest(self.longest // 3 + self.grid, self.longest - overlap - 1)
        return offset + place // self.grid * self.grid, overlap if self.overlaps and not is_pause else 0

    def _on_grid(self, seconds: float) -> int:
        return round(seconds * self.rate) // self.grid * self.grid


def _must_part(before: Sequence[Speech], ahead: Sequence[Speech]) -> bool:
    """Beside a much louder voice a quiet one is lost, and a new speaker may bring another language."""
    after, *rest = ahead
    same_voice = [after, *itertools.takewhile(lambda x: not x.starts_turn and not _differ(x, after), rest)]
    is_turn = after.starts_turn and after.start > before[-1].end
    if is_turn and min(_seconds(before), _seconds(same_voice)) >= _PHRASE_SECONDS:
        return True
    at_other_levels = [x for x in before if _differ(x, after) and x.seconds >= _WORD_SECONDS]
    return bool(at_other_levels) and _seconds(same_voice) >= _WORD_SECONDS


def _differ(one: Speech, other: Speech) -> bool:
    return abs(one.level - other.level) > _LEVEL_CHANGE_DB


def _seconds(speech: Sequence[Speech]) -> float:
    return sum(each.seconds for each in speech)


def amplified(audio: np.ndarray, speech: Sequence[Speech]) -> np.ndarray:
    """Faint speech at a level that models know."""
    level = max(each.level for each in speech)
    if level >= _FAINT_DB:
        return audio
    return ((audio - np.median(audio)) * np.float32(10 ** ((_AMPLIFIED_DB - level) / 20))).clip(-1, 1)
