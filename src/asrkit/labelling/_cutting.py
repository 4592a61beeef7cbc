"""From a recording's words to pieces that are short enough to train on."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asrkit.labelling._matching import Move, match
from asrkit.labelling._pauses import Boundary
from asrkit.labelling._words import Heard, Written, agreement

_LONG_GAP_SECONDS = 0.75  # Between two pieces, beyond their margins. Such a gap is always cut out.
_SHORT_SECONDS = 2.0
_PASSAGE_WORDS = 3
_SENTENCE_END_BONUS = 0.5
_SENTENCE_ENDS, _CLOSERS = tuple(".?!。？！।؟"), "\"'”’»)」 \n"


@dataclass(frozen=True)
class Piece:
    """A stretch of a recording, in seconds.

    Attributes:
        text: The transcript's words for it or, if it has none, the teacher's.
        confidence: The mean over the teacher's words.
        agreement: The share of the letters on which teacher and transcript agree; None with no transcript.
    """

    start: float
    end: float
    text: str
    confidence: float
    agreement: float | None = None
    language: str | None = None


class Cut(NamedTuple):
    """A recording's pieces, and the passages of its transcript that are in none."""

    pieces: list[Piece]
    unspoken: list[str]


class _Place(NamedTuple):
    """Where a cut can go: before so many written and heard words."""

    written: int
    heard: int
    boundary: Boundary


def cut_heard(
    heard: Sequence[Heard], boundaries: Sequence[Boundary | None], max_seconds: float
) -> list[Piece]:
    """Pieces with the teacher's own words."""
    places = [_Place(j, j, boundary) for j, boundary in enumerate(boundaries) if boundary]
    spans = _split(places, heard, max_seconds)
    return [_piece(first, last, heard, heard[first.heard : last.heard]) for first, last in spans]


def cut_written(
    written: Sequence[Written],
    heard: Sequence[Heard],
    boundaries: Sequence[Boundary | None],
    max_seconds: float,
) -> Cut:
    """Pieces with a loose transcript's words. Speech that it lacks gives pieces with no agreement."""
    pauses = [boundary.pause if boundary else 0.0 for boundary in boundaries]
    moves = match([word.key for word in written], [word.key for word in heard], pauses)
    pieces, unspoken, i, j = [], [], 0, 0

    def pass_over(next_i: int, next_j: int) -> None:
        if next_i > i:
            unspoken.append(_joined(written[i:next_i]))
        if next_j > j:
            pieces.extend(cut_heard(heard[j:next_j], boundaries[j : next_j + 1], max_seconds))

    for stretch in _stretches(moves, written):
        for first, last in _split(_places(stretch, boundaries), written, max_seconds):
            said = heard[first.heard : last.heard]
            if words := written[first.written : last.written]:
                pass_over(first.written, first.heard)
                pieces.append(_piece(first, last, written, said, agreement(_joined(words), _joined(said))))
                i, j = last.written, last.heard
    pass_over(len(written), len(heard))
    return Cut(pieces, unspoken)


def _stretches(moves: Sequence[Move], written: Sequence[Written]) -> Iterator[list[tuple[int, int]]]:
    """The path between each two skipped passages, as counts of written and heard words."""
    path = [(0, 0)]
    for skips, group in itertools.groupby(moves, lambda move: move.skips):
        steps, (i, j) = list(group), path[-1]
        if skips and (Move.SKIP_HEARD in steps or _is_passage(written, i, i + len(steps))):
            yield path
            path = [(i + steps.count(Move.SKIP_WRITTEN), j + steps.count(Move.SKIP_HEARD))]
            continue
        for move in steps:
            i, j = i + move.written, j + move.heard
            path.append((i, j))
    yield path


def _is_passage(written: Sequence[Written], first: int, last: int) -> bool:
    """A word or two that were not heard were most likely said, unless they fill a line, as a title does."""
    edges = [place for place in (first, last) if 0 < place < len(written)]
    return last - first >= _PASSAGE_WORDS or all("\n" in written[place - 1].text for place in edges)


def _places(path: Sequence[tuple[int, int]], boundaries: Sequence[Boundary | None]) -> list[_Place]:
    places = []
    for j, group in itertools.groupby(path, lambda point: point[1]):
        points, boundary = list(group), boundaries[j]
        is_first, is_last = j == path[0][1], j == path[-1][1]
        # Inside the stretch, a written word that was not heard could belong on either side.
        if boundary and (len(points) == 1 or is_first or is_last):
            places.append(_Place(points[0 if is_first else -1][0], j, boundary))
    return places


def _split(
    places: Sequence[_Place], words: Sequence[Written], max_seconds: float
) -> Iterator[tuple[_Place, _Place]]:
    """Cut at the best pause, and again on both sides, until every piece fits or has no place left."""
    waiting = [places] if len(places) > 1 else []
    while waiting:
        span = waiting.pop()
        start, end = span[0].boundary.start, span[-1].boundary.end
        merits = [_merit(place, words, start, end) for place in span[1:-1]]
        if math.inf in merits or (merits and end - start > max_seconds):
            # Of equally good places, the one nearest the middle.
            best = 1 + max(range(len(merits)), key=lambda n: (merits[n], min(n, len(merits) - n)))
            waiting += [span[best:], span[: best + 1]]
        else:
            yield span[0], span[-1]


def _merit(place: _Place, words: Sequence[Written], start: float, end: float) -> float:
    boundary = place.boundary
    if boundary.is_change or boundary.start - boundary.end >= _LONG_GAP_SECONDS:
        return math.inf
    ends_sentence = place.written > 0 and words[place.written - 1].text.rstrip(_CLOSERS).endswith(
        _SENTENCE_ENDS
    )
    merit = boundary.pause + (_SENTENCE_END_BONUS if ends_sentence else 0.0)
    shorter = min(boundary.end - start, end - boundary.start)
    return merit * min(1.0, shorter / _SHORT_SECONDS)


def _piece(
    first: _Place,
    last: _Place,
    words: Sequence[Written],
    said: Sequence[Heard],
    agreement: float | None = None,
) -> Piece:
    text, confidence = (
        _joined(words[first.written : last.written]),
        statistics.fmean(w.confidence for w in said),
    )
    return Piece(first.boundary.start, last.boundary.end, text, confidence, agreement, said[0].language)


def _joined(words: Sequence[Written]) -> str:
    return " ".join("".join(word.text for word in words).split())
