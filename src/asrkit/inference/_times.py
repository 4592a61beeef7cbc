"""Fitting the times of words to the speech that they were heard in."""

import bisect
import dataclasses
import math
from collections.abc import Sequence

from asrkit.inference._segments import Word
from asrkit.inference._speech import Speech

_SHORTEST_MS = 20


def span(word: Word) -> tuple[float, float]:
    assert word.start is not None and word.end is not None
    return word.start, word.end


def are_timed(words: Sequence[Word]) -> bool:
    return all(word.start is not None for word in words)


def overlap(speech: Speech, start: float, end: float) -> float:
    return max(0.0, min(speech.end, end) - max(speech.start, start))


def within(word: Word, earliest: float, latest: float) -> Word:
    if word.start is None:
        return word
    start, end = (round(min(max(time, earliest), latest), 3) for time in span(word))
    return dataclasses.replace(word, start=start, end=end)


def with_lengths(words: Sequence[Word], earliest: float, latest: float) -> list[Word]:
    """The words in order and apart, between these times. One with no length takes it from its neighbours."""
    if not words or not are_timed(words):
        return list(words)
    latest = min(latest, max(earliest, span(words[-1])[1]) + len(words))  # It may be infinite.
    first, last = math.ceil(round(1000 * earliest, 6)), math.floor(round(1000 * latest, 6))
    shortest = min(_SHORTEST_MS, (last - first) // len(words))
    times = []
    for word in words:
        start = max(first, round(1000 * span(word)[0]))
        first = max(start + shortest, round(1000 * span(word)[1]))
        times.append((start, first))
    fitted = []
    for word, (start, end) in zip(reversed(words), reversed(times), strict=True):
        end = min(end, last)
        last = min(start, end - shortest)
        is_same = span(word) == (last / 1000, end / 1000)
        fitted.append(word if is_same else dataclasses.replace(word, start=last / 1000, end=end / 1000))
    return fitted[::-1]


def in_speech(words: Sequence[Word], speech: Sequence[Speech], start: float, end: float) -> list[Word]:
    """The words of the audio from `start` to `end`, without the pauses that they reach into.

    A word that lies wholly in a pause stays there, since a model that streams marks its words late.
    """
    if not speech or not are_timed(words):
        return with_lengths(words, start, end)
    starts, fitted = [each.start for each in speech], []
    for word in words:
        begins, ends = span(word)
        near = speech[max(0, bisect.bisect(starts, begins) - 1) : bisect.bisect(starts, ends)]
        own = max(near, key=lambda each: overlap(each, begins, ends), default=None)
        if own and overlap(own, begins, ends):
            word = within(word, own.start, own.end)
        fitted.append(word)
    return with_lengths(fitted, speech[0].start, end)


def with_turns(words: Sequence[Word], speech: Sequence[Speech]) -> list[Word]:
    """Mark the first word of each new speaker. Without times, only the first word can be told."""
    marked = list(words)
    middles = [sum(span(word)) / 2 for word in words] if are_timed(words) else None
    for index, each in enumerate(speech):
        if not each.starts_turn or (index and middles is None):
            continue
        place = bisect.bisect_left(middles, each.start) if middles and index else 0
        if place < len(words):
            marked[place] = dataclasses.replace(words[place], starts_turn=True)
    return marked
