"""Grouping words into phrases, and writing those as subtitles."""

import dataclasses
import html
import itertools
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from asrkit.inference._segments import Segment, Word, join_words

if TYPE_CHECKING:
    from asrkit.inference._transcript import Transcript

_LINE_LETTERS, _CUE_LETTERS, _CUE_SECONDS, _CUE_GAP = 42, 76, 7.0, 0.8
_SENTENCE_ENDS = tuple(".?!。？！")


def as_srt(transcript: "Transcript") -> str:
    # SRT has no escapes, and a reader would take a line with an arrow for the next cue's times.
    return "".join(
        f"{number}\n{_span(segment, ',')}\n{_lines(segment.text).replace('-->', '->')}\n\n"
        for number, segment in enumerate(transcript.segments, 1)
    )


def as_vtt(transcript: "Transcript") -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_span(segment, '.')}\n{html.escape(_lines(segment.text), quote=False)}\n\n"
        for segment in transcript.segments
    )


def _lines(text: str) -> str:
    return textwrap.fill(text, _LINE_LETTERS, break_long_words=False, break_on_hyphens=False)


def _span(segment: Segment, point: str) -> str:
    start = round(1000 * segment.start)
    stamps = (
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        for ms in (start, max(start + 1, round(1000 * segment.end)))
    )
    return " --> ".join(stamps)


def phrases(words: Iterable[Word]) -> Iterator[Segment]:
    """Group timed words into cues, which end at a pause, at a sentence's end, or when they are full."""
    cue: list[Word] = []
    start = end = 0.0
    for word in itertools.chain.from_iterable(map(_fitting_a_cue, words)):
        assert word.start is not None and word.end is not None
        full = word.end - start > _CUE_SECONDS or len(join_words([*cue, word])) > _CUE_LETTERS
        if cue and (full or word.start - end > _CUE_GAP or cue[-1].text.endswith(_SENTENCE_ENDS)):
            yield _cue(join_words(cue), start, end)
            cue = []
        start, end = start if cue else word.start, word.end
        cue.append(word)
    if cue:
        yield _cue(join_words(cue), start, end)


def untimed_phrases(words: Sequence[Word], start: float, end: float) -> Iterator[Segment]:
    """Cues for words of which only the whole is timed. If one will not do, the pace is taken to be even."""
    text = join_words(words)
    if len(text) > _CUE_LETTERS or end - start > _CUE_SECONDS:
        yield from phrases(_spread(words, start, end))
    elif text:
        yield _cue(text, start, end)


def _cue(text: str, start: float, end: float) -> Segment:
    start = round(start, 3)
    return Segment(text, start, round(min(end, start + _CUE_SECONDS), 3))


def _spread(words: Sequence[Word], start: float, end: float) -> Iterator[Word]:
    letters = list(itertools.accumulate((len(word.text) for word in words), initial=0))
    times = (start + (end - start) * count / max(letters[-1], 1) for count in letters)
    for word, (begins, ends) in zip(words, itertools.pairwise(times), strict=True):
        yield dataclasses.replace(word, start=begins, end=ends)


def _fitting_a_cue(word: Word) -> Iterable[Word]:
    if len(word.text) <= _CUE_LETTERS or word.start is None or word.end is None:
        return [word]
    parts = [dataclasses.replace(word, text=text) for text in textwrap.wrap(word.text, _CUE_LETTERS)]
    return _spread(parts, word.start, word.end)
