"""Putting the words of a recording's pieces together, so that none is lost or doubled where they overlap."""

import dataclasses
import difflib
import heapq
import itertools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from asrkit.inference._pieces import Piece
from asrkit.inference._segments import Segment, Word, join_words
from asrkit.inference._subtitles import phrases, untimed_phrases
from asrkit.inference._transcript import Alternative, Transcript
from asrkit.text import fold, is_unspaced

_SAME_WORD_SECONDS = 0.25  # How far apart two pieces may place one word.
_MOST_WORDS_PER_SECOND = 5


class Reading(NamedTuple):
    """One way to read a piece. Only a beam search gives a score."""

    words: list[Word]
    score: float | None = None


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
    if not by_text and all(word.start is not None for word in (*left, *right)):
        return _seam_by_time(left, right, cut, reach)
    return _seam_by_text(left, right, reach)


class _Draft(NamedTuple):
    score: float
    parts: tuple[list[Word], ...]  # What is kept of each piece so far.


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
        self._edges = [0.0]

    def add(self, piece: Piece, readings: Sequence[Reading]) -> None:
        cut, reach = piece.start / self._rate, (piece.start - piece.offset) / self._rate
        self._edges.append(piece.end / self._rate)
        distinct = {join_words(reading.words): reading for reading in reversed(readings)}
        pairs = itertools.product(self._drafts, distinct.values())
        scored = ((draft.score + (reading.score or 0.0), draft, reading) for draft, reading in pairs)
        self._drafts = [
            _Draft(score, _appended(draft.parts, reading.words, cut, reach, self._by_text))
            for score, draft, reading in heapq.nlargest(self._nbest or 1, scored, key=lambda entry: entry[0])
        ]

    def transcript(self) -> Transcript:
        parts = self._drafts[0].parts
        words = tuple(itertools.chain(*parts))
        segments: list[Segment] = []
        if any(word.start is None for word in words):
            for part, (start, end) in zip(parts, itertools.pairwise(self._edges), strict=True):
                segments += untimed_phrases(part, start, end)
        elif self._in_segments:
            for (start, end), group in itertools.groupby(words, operator.attrgetter("start", "end")):
                segments += untimed_phrases(list(group), start, end)
        else:
            segments += phrases(words)
        scores: dict[str, float] = {}
        for draft in self._drafts if self._nbest else ():
            scores.setdefault(join_words(itertools.chain(*draft.parts)), draft.score)
        nbest = tuple(itertools.starmap(Alternative, scores.items()))
        return Transcript(join_words(words), self._edges[-1], words, tuple(segments), nbest)


def _appended(
    parts: tuple[list[Word], ...], words: list[Word], cut: float, reach: float, by_text: bool
) -> tuple[list[Word], ...]:
    if not parts:
        return (words,)
    i, j = seam(parts[-1], words, cut, reach, by_text=by_text)
    left, right = parts[-1][:i], words[j:]
    if left and right:
        before, after = left[-1], right[0]
        if not j and is_unspaced(before.text[-1]) and is_unspaced(after.text[0]):
            right[0] = dataclasses.replace(after, attached=True)
        if before.end is not None and after.start is not None and before.end > after.start:
            # Rough times meet at the cut. A frame's time is trusted.
            meeting = min(max(cut, after.start), before.end) if by_text else after.start
            left = [_within(word, 0.0, meeting) for word in left]
            right = [_within(word, meeting, math.inf) for word in right]
    return (*parts[:-1], left, right)


def _within(word: Word, earliest: float, latest: float) -> Word:
    if word.start is None or word.end is None:
        return word
    start, end = (round(min(max(time, earliest), latest), 3) for time in (word.start, word.end))
    return dataclasses.replace(word, start=start, end=end)
