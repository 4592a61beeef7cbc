"""Finding the speech that a model has written nothing for, and putting in what it hears there alone."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

from rapidfuzz import fuzz

from asrkit.inference._pieces import Piece, amplified
from asrkit.inference._segments import Word, join_words
from asrkit.inference._times import are_timed, overlap, span, within
from asrkit.text import fold

_MISSED_SECONDS = 1.2  # Times are rough, and people hesitate.
_MARGIN_SECONDS = 0.2
_WORD_SECONDS, _LETTER_SECONDS = 1.0, 0.15
_SHARED_LETTERS, _SAME_PERCENT = 4, 90
_PAUSE_SECONDS, _SLOW_CHARACTERS_PER_SECOND = 0.4, 12


def _is_stretched(word: Word) -> bool:
    """Times that are read off attention give skipped speech to the word beside it."""
    start, end = span(word)
    letters = sum(5 if letter.isdigit() else 1 for letter in word.text)
    return end - start > _WORD_SECONDS + _LETTER_SECONDS * letters


def suspect_below(piece: Piece) -> float:
    """The characters that a text must have to be taken for complete, where timing it would cost extra.

    Models skip from one pause to another, so text for a piece with a pause or a turn is always looked into.
    """
    speech = piece.speech or ()
    if any(b.starts_turn or b.start - a.end >= _PAUSE_SECONDS for a, b in itertools.pairwise(speech)):
        return math.inf
    return _SLOW_CHARACTERS_PER_SECOND * sum(each.seconds for each in speech)


def missed(piece: Piece, words: Sequence[Word], rate: int, grid: int, in_segments: bool) -> Iterator[Piece]:
    """The parts of `piece` that hold speech and none of its `words`."""
    if not piece.speech or not are_timed(words):
        return
    covered = [span(word) for word in words if in_segments or not _is_stretched(word)]
    edges = [(0.0, piece.start / rate), *covered, (piece.end / rate, math.inf)]
    gaps = [(before[1], after[0]) for before, after in itertools.pairwise(edges)]
    if not words:  # It has been heard as a whole.
        gaps = [(each.start, each.end) for each in piece.speech if len(piece.speech) > 1]
    for start, end in gaps:
        speech = tuple(
            dataclasses.replace(each, start=max(each.start, start), end=min(each.end, end))
            for each in piece.speech
            if overlap(each, start, end) >= min(each.seconds, _MISSED_SECONDS) / 2
        )
        if sum(each.seconds for each in speech) < _MISSED_SECONDS:
            continue
        first = max(piece.offset, round((speech[0].start - _MARGIN_SECONDS) * rate) // grid * grid)
        audio = piece.audio[
            first - piece.offset : round((speech[-1].end + _MARGIN_SECONDS) * rate) - piece.offset
        ]
        yield Piece(amplified(audio, speech), first, first, first + len(audio), False, speech)


def is_written(found: Sequence[Word], words: Sequence[Word]) -> bool:
    """Whether what was `found` is among the `words` after all, since attention has timed them wrongly."""
    new, old = (fold(join_words(each)) for each in (found, words))
    return _SHARED_LETTERS <= len(new) <= len(old) and fuzz.partial_ratio(new, old) >= _SAME_PERCENT


def filled(words: Sequence[Word], found: Sequence[Word], start: float, end: float) -> list[Word]:
    """`words`, with those that were `found` from `start` to `end` in their place."""
    if not are_timed(found):
        return [*words, *found]
    # A stretched word goes to the side on which more of it lies.
    before = [word for word in words if start - span(word)[0] > span(word)[1] - end]
    after = words[len(before) :]
    # The margins may hold a neighbour, and a stretched word may have been said here.
    if before and _key(before[-1]) == _key(found[0]):
        found = found[1:]
    if after and found and _key(after[0]) == _key(found[-1]):
        found = found[:-1]
    return [
        *(within(word, 0.0, start) for word in before),
        *(within(word, start, end) for word in found),
        *(within(word, end, math.inf) for word in after),
    ]


def _key(word: Word) -> str:
    return fold(word.text).strip()
