"""The records of a delimited file, through the csv module.

Alone, it lets one bare quote, as in Common Voice, swallow the rows that follow. So it reads a record at
a time, and a line that is not valid CSV is split at its delimiters.
"""

import contextlib
import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence

from asrkit._textfiles import MAX_LINE_CHARACTERS
from asrkit.corpora._paths import AUDIO_SUFFIX

MAX_CELL_LINES = 50

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


def split_line(line: str, delimiter: str) -> list[str]:
    if '"' not in line:
        return line.split(delimiter)
    cells, _ = _parse([line], delimiter)
    return cells or [(_parse([cell], delimiter)[0] or [cell])[0] for cell in line.split(delimiter)]


def read_records(
    lines: Iterator[str], number: int, delimiter: str, width: int
) -> Iterator[tuple[int, str, list[str]]]:
    """The number and text of each record's first line, and its cells. `lines` start at line `number`."""
    ahead = deque(itertools.islice(lines, MAX_CELL_LINES))
    while ahead:
        line = ahead[0]
        cells, count = _parse(ahead, delimiter) if '"' in line else ([], 0)
        if not cells or _swallows_a_row(list(itertools.islice(ahead, count)), delimiter, width):
            cells, count = split_line(line, delimiter), 1
        if delimiter == "\t" and len(cells) < width <= line.count("\t") + 1:
            cells, count = line.split("\t"), 1  # Bare quotes in two columns, not one quoted tab.
        yield number, line, cells
        for _ in range(count):
            ahead.popleft()
        ahead.extend(itertools.islice(lines, count))
        number += count


def _parse(lines: Sequence[str], delimiter: str) -> tuple[list[str], int]:
    """The first record's cells and its count of lines; no cells if it is not valid CSV."""
    # The module takes no spaces after a closing quote.
    padded = rf'(?<![^{delimiter}]) *+("(?:[^"]++|"")*+") *+(?![^{delimiter}])'
    for spelling in lines, (re.sub(padded, r"\1", line) for line in lines):
        ended = (line + "\n" for line in spelling)
        reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
        with contextlib.suppress(csv.Error):
            return next(reader), reader.line_num
    return [], 0


def _swallows_a_row(lines: list[str], delimiter: str, width: int) -> bool:
    with_audio = sum(delimiter in line and bool(AUDIO_SUFFIX.search(line)) for line in lines)
    # Where paths have no extension, only the shape tells a row.
    return (with_audio or sum(line.count(delimiter) + 1 >= width for line in lines)) > 1
