"""Grouping words into phrases, and writing a transcript as subtitles."""

import bisect
import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from asrkit.errors import ConfigError
from asrkit.inference._cues import LONGEST_SECONDS, SHORTEST_SECONDS, Unit, cues, divided, text_of, width
from asrkit.inference._segments import Segment, Word

if TYPE_CHECKING:
    from asrkit.inference._transcript import Transcript

_READING_SPEED = 17  # Characters a second.
_MOST_SHIFT_MS = 500  # How far a cue's start may leave its speech, so that no cue is too brief.
_ARROW = re.compile("-{2,}>")


@dataclass(frozen=True, kw_only=True)
class SubtitleLayout:
    """The keyword options of `Transcript.as_srt` and `as_vtt`.

    Args:
        max_line_width: The most characters in a line. Wide ones, as in Chinese, count twice.
        max_lines: The most lines in a cue.
    """

    max_line_width: int = 42
    max_lines: int = 2

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, int) or value < 1:
                raise ConfigError(f"{name} is {value!r}. Give a whole number from 1 up.")


class _Subtitle(NamedTuple):
    start_ms: int
    end_ms: int
    text: str


def as_srt(transcript: "Transcript", **layout: int) -> str:
    # SRT has no escapes, and a reader would take a line with an arrow for the next cue's times.
    return "".join(
        f"{number}\n{_span(each, ',')}\n{_ARROW.sub('->', each.text)}\n\n"
        for number, each in enumerate(_subtitles(transcript, SubtitleLayout(**layout)), 1)
    )


def as_vtt(transcript: "Transcript", **layout: int) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_span(each, '.')}\n{html.escape(each.text, quote=False)}\n\n"
        for each in _subtitles(transcript, SubtitleLayout(**layout))
    )


def phrases(words: Iterable[Word]) -> Iterator[Segment]:
    """Group timed words as the cues of the default layout do. The times are those of the speech."""
    return _segments(map(_unit, words))


def untimed_phrases(words: Sequence[Word], start: float, end: float) -> Iterator[Segment]:
    """Phrases for words of which only the whole is timed. The pace is taken to be even."""
    texts, attached = [word.text for word in words], [word.attached for word in words[1:]]
    return _segments(divided(Unit("", start, end), texts, attached))


def _segments(units: Iterable[Unit]) -> Iterator[Segment]:
    for cue in cues(units, SubtitleLayout.max_line_width, SubtitleLayout.max_lines):
        start, end = round(cue[0][0].start, 3), cue[-1][-1].end
        yield Segment(text_of(itertools.chain(*cue)), start, round(min(end, start + LONGEST_SECONDS), 3))


def _unit(word: Word, *, starts_cue: bool = False) -> Unit:
    assert word.start is not None and word.end is not None
    return Unit(word.text, word.start, word.end, word.attached, starts_cue)


def _units(transcript: "Transcript") -> Iterator[Unit]:
    """Its words if they are timed, or else its segments. A new speaker or language starts a cue."""
    segments, words = transcript.segments, transcript.words
    changes = {
        place
        for place, (before, after) in enumerate(itertools.pairwise(segments), 1)
        if after.starts_turn or after.language != before.language
    }
    if words and transcript.has_word_times:
        middles = [(unit.start + unit.end) / 2 for unit in map(_unit, words)]
        firsts = {bisect.bisect_left(middles, segments[place].start) for place in changes}
        yield from (_unit(word, starts_cue=place in firsts) for place, word in enumerate(words))
        return
    position = 0
    for place, segment in enumerate(segments):
        attached = transcript.text.startswith(segment.text, position)
        position = transcript.text.find(segment.text, position) + len(segment.text)
        yield Unit(segment.text, segment.start, segment.end, attached and place > 0, place in changes, True)


def _subtitles(transcript: "Transcript", layout: SubtitleLayout) -> Iterator[_Subtitle]:
    spoken = [
        _Subtitle(_ms(cue[0][0].start), _ms(cue[-1][-1].end), "\n".join(map(text_of, cue)))
        for cue in cues(_units(transcript), layout.max_line_width, layout.max_lines)
    ]
    return _shown(spoken, _ms(transcript.seconds))


def _shown(spoken: Sequence[_Subtitle], length_ms: int) -> Iterator[_Subtitle]:
    """Show each for long enough, and never two at once.

    A brief one takes the silence after it, then some of that before it, and then some of the next one's time.
    """
    shortest, longest, free_from = _ms(SHORTEST_SECONDS), _ms(LONGEST_SECONDS), 0
    for own, following in itertools.zip_longest(spoken, spoken[1:]):
        start = max(own.start_ms, free_from)
        wanted = max(own.end_ms, start + shortest, start + _ms(width(own.text) / _READING_SPEED))
        end = min(wanted, start + longest, following.start_ms if following else max(length_ms, own.end_ms))
        start = max(min(start, end - shortest), own.start_ms - _MOST_SHIFT_MS, free_from)
        if following:
            spare_until = min(following.start_ms + _MOST_SHIFT_MS, following.end_ms - shortest)
            end = max(end, min(start + shortest, spare_until))
        free_from = max(end, start + 1)
        yield _Subtitle(start, free_from, own.text)


def _ms(seconds: float) -> int:
    return round(1000 * seconds)


def _span(subtitle: _Subtitle, point: str) -> str:
    return " --> ".join(
        f"{ms // 3_600_000:02}:{ms // 60_000 % 60:02}:{ms // 1000 % 60:02}{point}{ms % 1000:03}"
        for ms in (subtitle.start_ms, subtitle.end_ms)
    )
