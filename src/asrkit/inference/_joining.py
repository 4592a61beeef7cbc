"""Putting the words of a recording's pieces together, so that none is lost or doubled where they overlap."""

import collections
import dataclasses
import difflib
import heapq
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from asrkit.inference._pieces import Piece
from asrkit.inference._segments import Segment, Word, join_words
from asrkit.inference._subtitles import phrases, untimed_phrases
from asrkit.inference._times import are_timed, span, with_lengths, within
from asrkit.inference._transcript import Alternative, Transcript
from asrkit.text import fold, is_unspaced

_SAME_WORD_SECONDS = 0.25  # How far apart two pieces may place one word.
_MOST_WORDS_PER_SECOND = 5


class Reading(NamedTuple):
    """One way to read a piece. Only a beam search gives a score."""

    words: list[Word]
    score: float | None = None
    language: str | None = None
    no_speech: float | None = None
    temperature: float = 0.0


def _key(word: Word) -> str:
    return fold(word.text).strip()


def _seam_by_time(left: Sequence[Word], right: Sequence[Word], cut: float, reach: float) -> tuple[int, int]:
    """Change over at the word nearest the cut that both pieces heard or, if there is none, in a gap."""
    ours = [(word.start, i) for i, word in enumerate(left) if word.start is not None]
    theirs = [(word.start, j) for j, word in enumerate(right) if word.start is not None]
    agreed = [
        # Closeness in time counts most, so that a repeated word is paired with itself and not its neighbour.
        (abs(one - other) + abs(one - cut) * _SAME_WORD_SECONDS / reach, i, j)
        for (one, i), (other, j) in itertools.product(ours, theirs)
        if abs(one - other) <= _SAME_WORD_SECONDS and _key(left[i]) == _key(right[j])
    ]
    if agreed:
        _, i, j = min(agreed)
        # Each piece hears better away from its own edge.
        return (i + 1, j + 1) if ours[i][0] < cut else (i, j)
    # They may spell one word differently and place it on either side of the cut, so keep clear of every word.
    starts = sorted(
        [cut - reach / 2, *(t for t, _ in ours + theirs if abs(t - cut) < reach / 2), cut + reach / 2]
    )
    change = sum(max(itertools.pairwise(starts), key=lambda gap: gap[1] - gap[0])) / 2
    return sum(start < change for start, _ in ours), sum(start < change for start, _ in theirs)


def _seam_by_text(left: Sequence[Word], right: Sequence[Word], reach: float) -> tuple[int, int]:
    """Change over in the middle of the longest run of words that ends one piece and begins the other."""
    most = math.ceil(2 * reach * _MOST_WORDS_PER_SECOND)
    skipped = max(0, len(left) - most)
    tail, head = list(map(_key, left[skipped:])), list(map(_key, right[:most]))
    best, seam = 0.0, (len(left), 0)
    for shared in range(1, min(len(tail), len(head)) + 1):
        for i, j, size in difflib.SequenceMatcher(None, tail[-shared:], head[:shared]).get_matching_blocks():
            # Words at the very edges are cut short and may differ. A run far from them is a coincidence.
            merit = size - (shared - i - size + j) / 3
            if size and merit > best:
                best, seam = merit, (len(left) - shared + i + size // 2, j + size // 2)
    return seam


def seam(
    left: Sequence[Word], right: Sequence[Word], cut: float, reach: float, *, by_text: bool = False
) -> tuple[int, int]:
    """`i` and `j` such that `left[:i] + right[j:]` has each word once. Both pieces pass `cut` by `reach`."""
    if not reach:
        return len(left), 0
    if not by_text and are_timed([*left, *right]):
        return _seam_by_time(left, right, cut, reach)
    return _seam_by_text(left, right, reach)


class _Draft(NamedTuple):
    score: float
    parts: tuple[Reading, ...]  # What is kept of each piece so far.

    def words(self) -> tuple[Word, ...]:
        return tuple(word for part in self.parts for word in part.words)


class Assembly:
    """Builds one recording's transcript from its pieces' readings, in order.

    Args:
        nbest: `None` for a search that gives no scores.
        by_text: Join pieces by their words alone, since their times are rough.
        in_segments: Each word has the times of its segment.
    """

    def __init__(
        self, rate: int, nbest: int | None, *, by_text: bool = False, in_segments: bool = False
    ) -> None:
        self._rate, self._nbest, self._by_text, self._in_segments = rate, nbest, by_text, in_segments
        self._drafts = [_Draft(0.0, ())]
        self._spans: list[tuple[float, float]] = []
        self._segments: list[Segment] = []
        self._settled, self._seconds = 0, 0.0

    def add(self, piece: Piece, readings: Sequence[Reading]) -> list[Segment]:
        """Gives the segments that are now settled: all but those that the next piece reaches into."""
        cut, reach = piece.start / self._rate, (piece.start - piece.offset) / self._rate
        self._seconds, speech = piece.end / self._rate, piece.speech
        start, end = (speech[0].start, speech[-1].end) if speech else (cut, self._seconds)
        self._spans.append((max(start, cut), min(max(end, cut), self._seconds)))
        distinct = {join_words(reading.words): reading for reading in reversed(readings)}
        pairs = itertools.product(self._drafts, distinct.values())
        scored = ((draft.score + (reading.score or 0.0), draft, reading) for draft, reading in pairs)
        self._drafts = [
            _Draft(score, self._appended(draft.parts, reading, cut, reach))
            for score, draft, reading in heapq.nlargest(self._nbest or 1, scored, key=lambda entry: entry[0])
        ]
        count = len(self._spans) - (piece.offset + len(piece.audio) > piece.end)
        parts = zip(self._drafts[0].parts[self._settled : count], self._spans[self._settled :], strict=False)
        new = [each for part, times in parts for each in segments_of(part, *times, self._in_segments)]
        self._settled = count
        self._segments += new
        return new

    def transcript(self) -> Transcript:
        scores: dict[str, float] = {}
        for draft in self._drafts if self._nbest else ():
            scores.setdefault(join_words(draft.words()), draft.score)
        nbest = tuple(itertools.starmap(Alternative, scores.items()))
        seconds: dict[str | None, float] = collections.defaultdict(float)
        for segment in self._segments:
            seconds[segment.language] += segment.end - segment.start
        words, language = self._drafts[0].words(), max(seconds, key=seconds.__getitem__, default=None)
        return Transcript(join_words(words), self._seconds, words, tuple(self._segments), nbest, language)

    def _appended(
        self, parts: tuple[Reading, ...], reading: Reading, cut: float, reach: float
    ) -> tuple[Reading, ...]:
        if not parts:
            return (reading,)
        i, j = seam(parts[-1].words, reading.words, cut, reach, by_text=self._by_text)
        left, right = parts[-1].words[:i], reading.words[j:]
        if left and right:
            before, after = left[-1], right[0]
            if not j and is_unspaced(before.text[-1]) and is_unspaced(after.text[0]):
                right[0] = dataclasses.replace(after, attached=True)
            if before.end is not None and after.start is not None and before.end > after.start:
                # Rough times meet at the cut. A frame's time is trusted.
                meeting = min(max(cut, after.start), before.end) if self._by_text else after.start
                left, right = self._between(left, 0.0, meeting), self._between(right, meeting, math.inf)
        return (*parts[:-1], parts[-1]._replace(words=left), reading._replace(words=right))

    def _between(self, words: list[Word], earliest: float, latest: float) -> list[Word]:
        if self._in_segments:
            return [within(word, earliest, latest) for word in words]
        return with_lengths(words, earliest, latest)


def segments_of(reading: Reading, start: float, end: float, in_segments: bool = False) -> Iterator[Segment]:
    """The phrases of speech from `start` to `end`. None goes on into another speaker's turn."""
    edges = [place for place, word in enumerate(reading.words) if word.starts_turn or not place]
    for first, last in itertools.pairwise([*edges, len(reading.words)]):
        words = reading.words[first:last]
        if not are_timed(words):
            cues = untimed_phrases(words, start, end)
        elif in_segments:
            groups = itertools.groupby(words, span)
            cues = (cue for times, group in groups for cue in untimed_phrases(list(group), *times))
        else:
            cues = phrases(words)
        yield from _described(cues, words, reading)


def _described(cues: Iterator[Segment], words: Sequence[Word], reading: Reading) -> Iterator[Segment]:
    """Each cue with what is known of the words that begin in it."""
    remaining, owed = iter(words), 0
    for cue in cues:
        own, owed = [], owed + len("".join(cue.text.split()))
        while owed > 0:
            own.append(next(remaining))
            owed -= len(own[-1].text)
        log_probs = [each for word in own for each in word.log_probs]
        yield dataclasses.replace(
            cue,
            language=reading.language,
            starts_turn=any(word.starts_turn for word in own),
            tokens=tuple(token for word in own for token in word.tokens),
            avg_logprob=round(statistics.fmean(log_probs or [0.0]), 4),
            no_speech_prob=None if reading.no_speech is None else round(reading.no_speech, 4),
            temperature=reading.temperature,
        )
