"""Sharing timed words out among cues and their lines.

Each choice has a cost, and dynamic programming finds the cheapest whole, as Knuth and Plass do for a
paragraph. Filling one cue after another would leave the last word of a sentence to a cue of its own.
"""

import dataclasses
import itertools
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from asrkit.inference._breaks import BOUND, CLAUSE, SENTENCE, break_cost, cannot_part
from asrkit.text import is_unspaced

SHORTEST_SECONDS, LONGEST_SECONDS = 1.0, 7.0
_PAUSE = 0.8  # It parts two words as well as a full stop does.
_LONG_PAUSE = 2.0  # No cue spans it.
_UNSPACED_WORD_WIDTH = 6

# Costs, on the scale of `break_cost`.
_CUE, _FURTHER_LINE, _FULL_LINE, _LONE_WORD_LINE = 4.0, 3.0, 6.0, 4.0
_SPANNED_SENTENCE, _SPANNED_PAUSE_SECOND = 6.0, 10.0
_TOO_BRIEF, _ORPHAN = 30.0, 60.0
_CUE_BREAK_FACTOR = 1.5  # A break between cues hinders more than one between lines.


@dataclass(frozen=True, slots=True)
class Unit:
    """Text that stays on one line: a word or, in a script without spaces, a few letters.

    Attributes:
        attached: Whether it follows the unit before it with no space.
        starts_cue: Whether a cue must begin with it.
        starts_segment: Whether it should, because the times around it are only estimates.
    """

    text: str
    start: float
    end: float
    attached: bool = False
    starts_cue: bool = False
    starts_segment: bool = False


Cue = list[Sequence[Unit]]  # Its lines.


def width(text: str) -> int:
    """Its characters, of which wide ones, as in Chinese, count twice."""
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def text_of(units: Iterable[Unit]) -> str:
    return "".join(unit.text if unit.attached else f" {unit.text}" for unit in units).lstrip()


def divided(whole: Unit, texts: Sequence[str], attached: Iterable[bool]) -> Iterator[Unit]:
    """`whole` in parts, which share its time at an even pace. `attached` is for all but the first."""
    letters = list(itertools.accumulate(map(len, texts), initial=0))
    times = [whole.start + (whole.end - whole.start) * count / max(letters[-1], 1) for count in letters]
    if texts:
        yield dataclasses.replace(whole, text=texts[0], end=times[1])
    yield from map(Unit, texts[1:], times[1:], times[2:], attached)


def cues(units: Iterable[Unit], line_width: int, max_lines: int) -> Iterator[Cue]:
    """Units may hold spaces, and be of any width."""
    run: list[Unit] = []
    for unit in _fitted(units, line_width):
        if run and _must_part(run[-1], unit):
            yield from _Run(run, unit.start, line_width, max_lines).cheapest()
            run = []
        run.append(unit)
    if run:
        yield from _Run(run, run[-1].end, line_width, max_lines).cheapest()


def _must_part(before: Unit, after: Unit) -> bool:
    return after.starts_cue or after.start - before.end >= _LONG_PAUSE


def _fitted(units: Iterable[Unit], line_width: int) -> list[Unit]:
    """Cut at spaces, and into letters where a line is too narrow. Then join what cannot be parted."""
    fitted: list[Unit] = []
    for unit in units:
        for word in divided(unit, unit.text.split(), itertools.repeat(False)):
            fits = width(word.text) <= line_width
            for part in [word] if fits else divided(word, word.text, itertools.repeat(True)):
                last = fitted[-1] if fitted and not _must_part(fitted[-1], part) else None
                is_bound = last and cannot_part(last.text, part.text, part.attached)
                if last and is_bound and width(text := text_of([last, part])) <= line_width:
                    fitted[-1] = dataclasses.replace(last, text=text, end=part.end)
                else:
                    fitted.append(part)
    return fitted


def _words_in(unit: Unit) -> float:
    if any(map(is_unspaced, unit.text)):
        return width("".join(filter(str.isalnum, unit.text))) / _UNSPACED_WORD_WIDTH
    return float(not unit.attached and any(map(str.isalnum, unit.text)))


def _costs_between(before: Unit, after: Unit) -> tuple[float, float]:
    """Of a break there, and of a cue that goes on across it."""
    cost = break_cost(before.text, after.text, after.attached)
    if cost >= BOUND:
        return cost, 0.0
    pause = max(0.0, after.start - before.end)
    spanning = _SPANNED_PAUSE_SECOND * pause if pause >= _PAUSE else 0.0
    if cost == SENTENCE or after.starts_segment:
        cost, spanning = min(cost, CLAUSE), spanning + _SPANNED_SENTENCE
    return cost * max(0.0, 1 - pause / _PAUSE), spanning


class _Way(NamedTuple):
    """A cue's cost, and the places between units at which its lines begin and end."""

    cost: float
    places: tuple[int, ...]


class _Run:
    """Units between two places where a cue must end. The next run begins at `next_start`."""

    def __init__(self, units: Sequence[Unit], next_start: float, line_width: int, max_lines: int) -> None:
        self._units, self._max_lines = units, max_lines
        self._starts = [*(unit.start for unit in units), next_start]
        between = list(itertools.starmap(_costs_between, itertools.pairwise(units)))
        self._break = [0.0, *(cost for cost, _ in between), 0.0]
        self._spanning = [0.0, *itertools.accumulate(cost for _, cost in between)]
        self._words = list(itertools.accumulate(map(_words_in, units), initial=0.0))
        self._lines = [list(self._lines_from(first, line_width)) for first in range(len(units))] + [[]]

    def cheapest(self) -> Iterator[Cue]:
        count = len(self._units)
        best = {count: _Way(0.0, ())}  # From each place: the cost of all that follows, and the first cue.
        for first in reversed(range(count)):
            best[first] = min(
                _Way(cost + self._cue_cost(first, places[-1]) + best[places[-1]].cost, places)
                for cost, places in self._ways_from(first)
            )
        first = 0
        while places := best[first].places:
            yield [self._units[begin:end] for begin, end in itertools.pairwise(places)]
            first = places[-1]

    def _lines_from(self, first: int, line_width: int) -> Iterator[tuple[int, float]]:
        """Where a line may end, and its cost. That grows with the square, so lines come out even."""
        used = 0
        for place in range(first, len(self._units)):
            unit = self._units[place]
            used += width(unit.text) + (place > first and not unit.attached)
            if place > first and (used > line_width or unit.end - self._starts[first] > LONGEST_SECONDS):
                return
            lone = _LONE_WORD_LINE * self._is_one_word(first, place + 1)
            yield place + 1, _FULL_LINE * (used / line_width) ** 2 + lone

    def _ways_from(self, first: int) -> Iterator[_Way]:
        """For each number of lines, and each place that they can reach, the cheapest lines."""
        ways = {end: _Way(cost, (first, end)) for end, cost in self._lines[first]}
        yield from ways.values()
        latest = self._starts[first] + LONGEST_SECONDS
        for _ in range(min(self._max_lines, len(self._units)) - 1):
            longer: dict[int, _Way] = {}
            for place, way in ways.items():
                broken = way.cost + _FURTHER_LINE + self._break[place]
                for end, cost in self._lines[place]:
                    if self._units[end - 1].end > latest:
                        break
                    if broken + cost < (longer[end].cost if end in longer else math.inf):
                        longer[end] = _Way(broken + cost, (*way.places, end))
            ways = longer
            yield from ways.values()

    def _cue_cost(self, first: int, end: int) -> float:
        cost = _CUE + _CUE_BREAK_FACTOR * self._break[end] + self._spanning[end - 1] - self._spanning[first]
        is_brief = self._starts[end] - self._starts[first] < SHORTEST_SECONDS
        return cost + _TOO_BRIEF * is_brief + _ORPHAN * self._is_one_word(first, end)

    def _is_one_word(self, first: int, end: int) -> bool:
        return round(self._words[end] - self._words[first], 6) <= 1
