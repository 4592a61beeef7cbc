"""Delimited tables as programs and spreadsheets write them.

The csv module cannot serve: one bare quote, as in Common Voice, makes it swallow the rows that follow.
"""

import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping
from pathlib import Path

from asrkit._console import log
from asrkit._textfiles import read_lines
from asrkit.corpora._columns import (
    assign_roles,
    format_of,
    make_entry,
    manifest_locator,
    missing_roles,
    no_columns,
)
from asrkit.corpora._paths import AUDIO_SUFFIX, is_audio_name
from asrkit.corpora._utterance import Entry, RowError, name_after
from asrkit.errors import CorpusError

MAX_TITLE_LINES = 50
MAX_CELL_LINES = 50

_QUOTED = r' *+"(?:[^"]++|"")*+" *+'
_IS_QUOTED = re.compile(_QUOTED).fullmatch
_CELL = {mark: re.compile(rf"[{mark}]({_QUOTED}(?=[{mark}]|\Z)|[^{mark}]*)") for mark in "\t,;|"}


def _split(record: str, delimiter: str) -> list[str]:
    """The cells of a record, with their quotes still on."""
    return _CELL[delimiter].findall(delimiter + record) if '"' in record else record.split(delimiter)


def _unquote(cell: str) -> str:
    return cell.strip()[1:-1].replace('""', '"') if '"' in cell and _IS_QUOTED(cell) else cell


def _needs_quotes(cell: str, delimiter: str) -> bool:
    """Whether a quoted cell holds something that only CSV quoting explains."""
    inside = cell.strip()[1:-1]
    return not inside or '"' in inside or delimiter in inside or "\n" in inside


class Table:
    """A table whose header has been found. Calling it reads the rows."""

    def __init__(self, path: Path, columns: Mapping[str, str]) -> None:
        self._path = path
        self._header_line, self._delimiter, self._header = self._find_header(columns)
        self._roles = assign_roles([_unquote(cell) for cell in self._header], columns, str(path))
        self._named = 1 + max(index for index, name in enumerate(self._header) if _unquote(name).strip())
        self.format = format_of(self._header) or "table"

    def _find_header(self, columns: Mapping[str, str]) -> tuple[int, str, list[str]]:
        lines = (entry for entry in read_lines(self._path) if entry[1].strip())
        closest: tuple[tuple[int, int], str, list[str]] | None = None
        for index, (number, line) in enumerate(itertools.islice(lines, MAX_TITLE_LINES + 1)):
            place = f"{self._path}, line {number}"
            for delimiter in _CELL:
                cells = _split(line, delimiter)
                names = [_unquote(cell).strip() for cell in cells[:1000]]
                audio = [is_audio_name(name) for name in names]
                if not index and not columns and audio in ([True, False], [False, True]):
                    return 0, delimiter, ["path", "text"] if audio[0] else ["text", "path"]
                roles = assign_roles(names, columns, place) if not any(audio) else {}
                if not missing_roles(roles, columns):
                    return number, delimiter, cells
                likeness = len(roles), len(names) if not index else 0
                if closest is None or likeness > closest[0]:
                    closest = likeness, place, names
        if closest is None:
            raise CorpusError(f"{self._path}: is empty.")
        raise no_columns(closest[1], closest[2], columns)

    def __call__(self) -> Iterator[Entry]:
        locator, text_at = manifest_locator(self._path), self._roles["text"]
        quotes_are_text = self._quotes_are_text()
        for number, raw in self._records():
            cells = [_unquote(cell) for cell in raw]
            if not "".join(cells).strip() or raw == self._header or cells[0].startswith("```"):
                continue
            if quotes_are_text and text_at < len(raw) and not _needs_quotes(raw[text_at], self._delimiter):
                cells[text_at] = raw[text_at]
            place = f"{self._path}, line {number}"
            row = {role: cells[index] for role, index in self._roles.items() if index < len(cells)}
            if self._fits(cells):
                yield make_entry(row, place, locator, decimal_comma=self._delimiter == ";")
            else:
                fault = f"has {len(cells)} cells, but the table has {self._named} columns"
                if len(cells) > self._named:
                    fault += f". Put a value that holds {self._delimiter!r} in double quotes"
                yield RowError(fault).problem(name_after(row.get("audio", "")) or place, place)

    def _fits(self, cells: list[str]) -> bool:
        """Whether the cells can only be read one way. Editors add and trim empty cells at the end."""
        if "".join(cells[self._named :]).strip():
            return False
        if self._delimiter == "\t" or self._named <= len(cells) <= len(self._header):
            return True
        if len(cells) > self._named:
            return self._roles["text"] == self._named - 1
        return max(self._roles["audio"], self._roles["text"]) == 1

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        lines = itertools.islice(read_lines(self._path), self._header_line, None)
        ahead: deque[tuple[int, str]] = deque()
        while entry := (ahead.popleft() if ahead else next(lines, None)):
            number, line = entry
            cells = _split(line, self._delimiter)
            if '"' in line:
                if self._delimiter == "\t" and len(cells) < self._named <= line.count("\t") + 1:
                    cells = line.split("\t")  # Bare quotes in two columns, not one quoted tab.
                elif any(cell.lstrip().startswith('"') and not _IS_QUOTED(cell) for cell in cells):
                    ahead.extend(itertools.islice(lines, MAX_CELL_LINES - 1 - len(ahead)))
                    cells = self._continue_cell(line, ahead) or cells
            yield number, cells

    def _continue_cell(self, line: str, ahead: deque[tuple[int, str]]) -> list[str] | None:
        """Take the lines that close an open quote from `ahead`, unless that would swallow a row."""
        parts, rows = [line], int(self._looks_like_row(line))
        for _, following in ahead:
            parts.append(following)
            rows += self._looks_like_row(following)
            if rows > 1:
                return None
            if '"' not in following:
                continue
            cells = _split("\n".join(parts), self._delimiter)
            if all(_IS_QUOTED(cell) for cell in cells if "\n" in cell or '"' in cell):
                whole = sum(part.count(self._delimiter) + 1 >= self._named for part in parts)
                if whole > 1 and not rows:  # Paths with no extension: only the shape tells a row.
                    return None
                for _ in parts[1:]:
                    ahead.popleft()
                return cells
        return None

    def _looks_like_row(self, line: str) -> bool:
        return self._delimiter in line and bool(AUDIO_SUFFIX.search(line))

    def _quotes_are_text(self) -> bool:
        """Whether the quotes around a whole transcript belong to it, judged by the rest of the file."""
        if self._delimiter in ",;" or any(_IS_QUOTED(name) for name in self._header):
            return False
        first, quoting, like_excel = 0, False, self.format != "common_voice"
        for number, cells in self._records():
            for index, cell in enumerate(cells):
                if '"' not in cell:
                    continue
                if not _IS_QUOTED(cell):
                    return True
                if index == self._roles["audio"] or _needs_quotes(cell, self._delimiter):
                    quoting = True
                elif index == self._roles["text"]:
                    first = first or number
                    like_excel &= "," in cell  # Excel quotes commas even between tabs.
        if first and not quoting and self.format != "common_voice":
            reading = "as CSV quoting, and dropped" if like_excel else "as part of it"
            log.warning(
                "%s, line %d: the quotes around the transcript are read %s.", self._path, first, reading
            )
        return not (quoting or like_excel)
