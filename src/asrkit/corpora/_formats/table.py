"""Delimited tables, as toolkits and spreadsheets write them."""

import functools
import itertools
from collections.abc import Iterator, Sequence

from asrkit._console import log
from asrkit._textfiles import read_lines
from asrkit.corpora._columns import MAX_TITLE_LINES, Header, dialect_of, find_header
from asrkit.corpora._delimited import read_records, split_line
from asrkit.corpora._fields import Row
from asrkit.corpora._reader import ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import RowReader
from asrkit.corpora._utterance import Problem, RowError, name_after


class TableReader(RowReader):
    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        _, self._header_line, self._names, self._delimiter = find_header(self._headers(), self.path, options)
        self._roles = self.roles_of(self._names)
        self._width = 1 + max(index for index, name in enumerate(self._names) if name)
        self.dialect, self.decimal_comma = dialect_of(self._names), self._delimiter == ";"

    def rows(self) -> Iterator[Row | Problem]:
        for number, line in itertools.islice(self._lines(), max(self._header_line - 1, 0)):
            yield from self.above_header(split_line(line, self._delimiter), self._names, self._place(number))
        text_at = self._roles.get("text")
        for number, line, cells in self._records():
            place, stripped = self._place(number), tuple(cell.strip() for cell in cells)
            if not any(stripped) or stripped == self._names:
                continue
            if self._fits(stripped):
                written = line.split(self._delimiter)
                if (
                    text_at is not None
                    and text_at < len(written) == len(cells)
                    and _is_only_quoted(written[text_at], cells[text_at])
                    and self._quotes_are_text
                ):
                    cells[text_at] = written[text_at]
                yield Row(place, self._names, cells)
            else:
                fault = f"has {len(cells)} cells, but the table has {self._width} columns"
                if len(cells) > self._width:
                    fault += f". Put a value that holds {self._delimiter!r} in double quotes"
                audio = cells[self._roles["audio"]] if self._roles["audio"] < len(cells) else ""
                yield RowError(fault).problem(name_after(audio) or place, place)

    def _place(self, number: int) -> str:
        return f"{self.path}, line {number}"

    def _lines(self) -> Iterator[tuple[int, str]]:
        return read_lines(self.path, encoding=self.options.encoding)

    def _headers(self) -> Iterator[Header]:
        filled = ((number, line) for number, line in self._lines() if line.strip())
        for (number, line), delimiter in itertools.product(
            itertools.islice(filled, MAX_TITLE_LINES + 1), "\t,;|"
        ):
            names = tuple(cell.strip() for cell in split_line(line, delimiter))
            yield Header(self._place(number), number, names, delimiter)

    def _records(self, *, with_header: bool = False) -> Iterator[tuple[int, str, list[str]]]:
        skipped = max(self._header_line - 1, 0) if with_header else self._header_line
        lines = (line for _, line in itertools.islice(self._lines(), skipped, None))
        return read_records(lines, skipped + 1, self._delimiter, self._width)

    def _fits(self, cells: Sequence[str]) -> bool:
        """Whether the cells can only be read one way. Editors add and trim empty cells at the end."""
        if any(cells[self._width :]):
            return False
        if self._delimiter == "\t" or self._width <= len(cells) <= len(self._names):
            return True
        if len(cells) > self._width:
            return self._roles.get("text", self._width - 1) == self._width - 1
        return max(self._roles["audio"], self._roles.get("text", 0)) <= 1

    @functools.cached_property
    def _quotes_are_text(self) -> bool:
        """Whether the quotes around a whole transcript belong to it, judged by the rest of the file."""
        if self._delimiter in ",;":
            return False
        first, is_csv, like_excel = 0, False, self.dialect != "common_voice"
        for number, line, cells in self._records(with_header=True):
            written = line.split(self._delimiter)
            if number == self._header_line and '"' in line:
                return False
            is_csv |= len(written) != len(cells)
            for index, (raw, cell) in enumerate(zip(written, cells, strict=False)):
                if '"' in raw and raw.strip() == cell.strip() and len(written) == len(cells):
                    return True  # A bare quote.
                if index == self._roles["text"] and _is_only_quoted(raw, cell):
                    first, like_excel = first or number, like_excel and "," in cell  # Excel quotes commas.
                elif '"' in raw and (index == self._roles["audio"] or not _is_only_quoted(raw, cell)):
                    is_csv = True
        if first and not is_csv and self.dialect != "common_voice":
            reading = "as CSV quoting, and dropped" if like_excel else "as part of it"
            log.warning(
                "%s, line %d: the quotes around the transcript are read %s.", self.path, first, reading
            )
        return not (is_csv or like_excel)


def _is_only_quoted(written: str, cell: str) -> bool:
    """Whether a cell stands in quotes that CSV does not need."""
    return bool(cell) and '"' not in cell and written.strip() == f'"{cell}"'
