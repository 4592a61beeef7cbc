"""The cues of SRT and WebVTT files.

Players, and the libraries for these formats, pass over lines that they cannot place. Here each line belongs
to a cue, to a header or a comment, or to a fault that names it.
"""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from asrkit._textfiles import read_text
from asrkit.corpora._remote import Location
from asrkit.errors import CorpusError

_CLOCK = r"(?:\d+:)?\d+:[0-5]?\d(?:[,.]\d+|:\d{3})|\d+:[0-5]?\d:[0-5]?\d"
_ARROW = r"(?:[-–—] ?)+(?:>|&gt;)|[→⟶]"  # Word processors and translation programs rewrite the `-->`.
_TIMES = re.compile(rf"({_CLOCK})\s*(?:{_ARROW})\s*({_CLOCK})(?:\s+\w+:\S+)*")
_MEANT_AS_TIMES = re.compile(
    rf"^\[?\d+:\d\d(?::\d\d)?[,.]\d{{3}}|^\d+:\d\d:\d\d\W+\d+:\d\d|\d:\d.*(?:{_ARROW})|(?:{_ARROW})\s*\d+:\d"
)
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE)(?:\s|$)|(?:STYLE|REGION)$")
# Styles, positions, voices and word times. Markers such as <unk> are text.
_MARKUP = re.compile(
    r"<rt>.*?</rt>|</?(?:[bisucv]|font|span|lang|ruby)(?:[ .][^>]*)?>|<[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE
)
_VOICE = re.compile(r"<v(?:\.[^ >]+)? ([^>]+)>")
# YouTube's automatic captions roll: each shows the line before it again, and times only the new words.
_ROLLING = re.compile(r"^[^<\n]+\n[^<\n]+<[\d:.]+><c>", re.MULTILINE)


@dataclass
class Cue:
    """`line` is that of its times or, if it has a `fault`, that of the fault."""

    line: int
    label: str = ""
    start: float = 0.0
    end: float = 0.0
    lines: list[str] = field(default_factory=list)
    fault: str = ""

    @property
    def text(self) -> str:
        return html.unescape(_MARKUP.sub("", re.sub(r"<br ?/?>|\\N", " ", "\n".join(self.lines))))

    @property
    def name(self) -> str:
        return "" if self.label.isdecimal() else self.label  # Counters repeat in each file.

    @property
    def speaker(self) -> str:
        voices = set(_VOICE.findall("\n".join(self.lines)))
        return voices.pop() if len(voices) == 1 else ""

    def spoil(self, line: int, fault: str) -> None:
        if not self.fault:
            self.line, self.fault = line, fault


@dataclass(frozen=True)
class _Line:
    number: int
    text: str
    opens_block: bool


def read_cues(path: Location, encoding: str | None) -> list[Cue]:
    """Every cue. Text that belongs to none comes as a cue with a fault."""
    text = read_text(path, encoding=encoding).rstrip()
    is_vtt = text.lstrip().startswith("WEBVTT")
    lines = _filled_lines(text, is_vtt)
    cues = _parse(list(_without_comments(lines) if is_vtt else lines), is_vtt)
    if not cues:
        raise CorpusError(f"{path}: has no cues.")
    if any(_ROLLING.search("\n".join(cue.lines)) for cue in cues):
        raise CorpusError(f"{path}: its cues repeat the line before them. Give subtitles that do not roll.")
    return cues


def _filled_lines(text: str, is_vtt: bool) -> Iterator[_Line]:
    # In WebVTT only an empty line ends a block, unless an editor has put a space on every line.
    spaces_end_block = not is_vtt or "\n\n" not in text
    opens_block = True
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            yield _Line(number, line.strip(), opens_block)
            opens_block = False
        elif spaces_end_block or not line:
            opens_block = True


def _without_comments(lines: Iterable[_Line]) -> Iterator[_Line]:
    in_comment = False
    for line in lines:
        if line.opens_block:
            in_comment = bool(_NO_CUE.match(line.text))
        elif in_comment and (_is_times(line) or "-->" in line.text):  # As in a browser.
            in_comment, line = False, _Line(line.number, line.text, opens_block=True)
        if not in_comment:
            yield line


def _parse(lines: list[_Line], is_vtt: bool) -> list[Cue]:
    cues: list[Cue] = []
    counter = None
    for previous, line, following in zip([None, *lines], lines, [*lines[1:], None], strict=False):
        if _is_times(line):
            is_labelled = previous is not None and counter is previous
            cue = _timed_cue(line, previous.text if previous and is_labelled else "")
            opener = previous if previous and is_labelled else line
            if cue.fault and cues and not opener.opens_block and not is_labelled:  # It may be a line of text.
                cues[-1].spoil(line.number, "runs into a cue whose times cannot be read. Correct them")
            if cues and not cues[-1].lines and cue.name:
                fault = (
                    f"is empty, and {cue.name[:60]!r} may be its text or the next one's name. Move that line"
                )
                cues[-1].spoil(cues[-1].line, fault)
            cues.append(cue)
        elif following and _is_times(following) and _is_label(line, following, cues, is_vtt):
            counter = line
        else:
            _add_text(line, following, cues)
    return cues


def _is_times(line: _Line) -> bool:
    return bool(_TIMES.match(line.text) or _MEANT_AS_TIMES.search(line.text[:200]))


def _is_label(line: _Line, times: _Line, cues: list[Cue], is_vtt: bool) -> bool:
    """Whether the line before a cue's times is its counter or name, and not the last words of another."""
    if line.opens_block and not times.opens_block and (is_vtt or line.text.isdecimal()):
        return True
    return line.text.isdecimal() and (not cues or _is_next_counter(line, cues[-1]))


def _is_next_counter(line: _Line, cue: Cue) -> bool:
    return cue.label.isdecimal() and line.text.lstrip("0") == str(int(cue.label[:18]) + 1)


def _add_text(line: _Line, following: _Line | None, cues: list[Cue]) -> None:
    no_times = f"{line.text[:60]!r} is not part of a cue. Give it times, or remove it"
    has_more = following is not None and not following.opens_block
    if not cues:
        cues.append(Cue(line.number, fault=no_times))
    elif line.opens_block and line.text.isdecimal() and has_more:
        cues.append(Cue(line.number, line.text, fault=f"cue {line.text[:18]} has no times. Give it some"))
        return
    elif line.opens_block and cues[-1].lines and not cues[-1].label.isdecimal():
        # With no counters, it may as well be a cue that has lost its times.
        cues[-1].spoil(
            line.number,
            f"{line.text[:60]!r} follows an empty line, which ends a cue. Remove that line, or give it times",
        )
    cues[-1].lines.append(line.text)


def _timed_cue(line: _Line, label: str) -> Cue:
    cue = Cue(line.number, label)
    if not (times := _TIMES.fullmatch(line.text)):
        cue.fault = f"{line.text[:60]!r} is not a cue's times. Write them as 00:01:02.500 --> 00:01:04.000"
        if opening := _TIMES.match(line.text):  # `label` needs only the words.
            cue.lines.append(line.text[opening.end() :].strip())
        return cue
    start, end = map(_seconds, times.groups())
    if start is None or end is None:
        cue.fault = f"{line.text[:60]!r} is ambiguous. Write milliseconds with three digits"
    elif end <= start:
        cue.fault = f"ends at {end:g} s, which is not after its start at {start:g} s"
    else:
        cue.start, cue.end = start, end
    return cue


def _seconds(clock: str) -> float | None:
    whole, *fraction = re.split(r"[,.]|:(?=\d{3}$)", clock)
    milliseconds = "".join(fraction)
    if len(milliseconds) != 3 and milliseconds.strip("0"):  # Players disagree on what ,5 means.
        return None
    parts = zip(reversed(whole.split(":")), (1000, 60_000, 3_600_000), strict=False)
    return (sum(float(part) * unit for part, unit in parts) + float(milliseconds or 0)) / 1000
