"""Excel workbooks, through openpyxl. `book.xlsx#NAME` picks a sheet."""

import datetime
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from asrkit.corpora._columns import MAX_TITLE_LINES, TIMES, Header, find_header
from asrkit.corpora._fields import Row
from asrkit.corpora._reader import ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import RowReader
from asrkit.corpora._utterance import Problem, RowError
from asrkit.errors import CorpusError

WITH_SHEET = re.compile(r"(?P<file>.*\.xls[xm])#(?P<sheet>.+)", re.IGNORECASE)


class WorkbookReader(RowReader):
    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        picked = WITH_SHEET.fullmatch(paths[0].name)
        super().__init__([paths[0].parent / picked["file"]] if picked else paths, options)
        with self._open() as book:
            titles = [sheet.title for sheet in book.worksheets]
            if picked and picked["sheet"] not in titles:
                raise CorpusError(
                    f"{self.path}: has no sheet {picked['sheet']!r}. It has {str(titles)[1:-1]}."
                )
            visible = [title for title in titles if book[title].sheet_state == "visible"]
            self._sheet, self._header = self._find_table(book, [picked["sheet"]] if picked else visible)

    def rows(self) -> Iterator[Row | Problem]:
        # Only a second reading tells an empty cell from a formula whose result was never saved.
        with self._open() as results, self._open(formulas=True) as formulas:
            both = zip(
                _numbered_rows(results[self._sheet]), _numbered_rows(formulas[self._sheet]), strict=True
            )
            for (number, cells), (_, as_typed) in both:
                texts, place = _texts(cells), self._place(self._sheet, number)
                if number < self._header.line:
                    yield from self.above_header(texts, self._header.names, place)
                if number <= self._header.line or not texts or texts == self._header.names:
                    continue
                names = self._header.names + ("",) * (len(texts) - len(self._header.names))
                try:
                    for role, index in self.roles_of(names).items():
                        if index < len(cells):
                            _check_cell(role, cells[index], as_typed[index])
                    yield Row(place, names, texts + ("",) * (len(names) - len(texts)))
                except RowError as error:
                    yield error.problem(place, place)

    def _find_table(self, book: Any, titles: list[str]) -> tuple[str, Header]:
        headers, faults = {}, []
        for title in titles:
            rows = ((number, _texts(cells)) for number, cells in _numbered_rows(book[title]))
            filled = (Header(self._place(title, number), number, names) for number, names in rows if names)
            if candidates := list(itertools.islice(filled, MAX_TITLE_LINES + 1)):
                try:
                    headers[title] = find_header(candidates, self.path, self.options)
                except CorpusError as error:  # It may be a sheet of notes.
                    faults.append(error)
        if not headers:
            raise faults[0] if faults else CorpusError(f"{self.path}: is empty.")
        if len(headers) > 1:
            raise CorpusError(
                f"{self.path}: several sheets could be the corpus ({', '.join(headers)}). "
                f"Name one, as in {self.path}#{next(iter(headers))}."
            )
        return headers.popitem()

    def _place(self, title: str, number: int) -> str:
        return f"{self.path}, sheet {title!r}, row {number}"

    @contextmanager
    def _open(self, *, formulas: bool = False) -> Iterator[Any]:
        import openpyxl

        # It warns of styles and validations that it would drop if it saved the file.
        warnings.filterwarnings("ignore", category=UserWarning, module="openpyxl")
        try:
            with (
                open(self.path, "rb") as file,
                closing(openpyxl.load_workbook(file, read_only=True, data_only=not formulas)) as book,
            ):
                yield book
        except CorpusError:
            raise
        except Exception as error:  # A damaged workbook fails in its ZIP, its XML or openpyxl's own checks.
            raise CorpusError(
                f"{self.path}: cannot be read as an .xlsx workbook ({type(error).__name__}: {error}). "
                "Save a sheet as .xlsx or CSV; unpack a ZIP archive."
            ) from error


def _numbered_rows(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    sheet.reset_dimensions()  # Some programs declare too few rows.
    return enumerate(sheet.iter_rows(), 1)


def _texts(cells: Sequence[Any]) -> tuple[str, ...]:
    """What the cells hold, up to the last that is filled."""
    texts = [_text(cell).strip() for cell in cells]
    while texts and not texts[-1]:
        texts.pop()
    return tuple(texts)


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} s"
    if isinstance(value, int | float) and value % 1 == 0:
        return str(int(value)).zfill(len(cell.number_format) if not cell.number_format.strip("0") else 0)
    return "" if value is None else unescape(str(value))


def _check_cell(role: str, cell: Any, as_typed: Any) -> None:
    """Refuse a cell that no longer holds what was typed into it."""
    if cell.value is None:
        if as_typed.data_type == "f" and cell.data_type != "str":
            raise RowError(
                f"its {role} is a formula with no saved result. Open the workbook and save it again"
            )
    elif role == "text" and cell.data_type not in ("s", "e"):
        if cell.data_type != "n" or not re.fullmatch("General|@|0+", cell.number_format):
            raise RowError(f"its text was turned into the value {cell.value}. Type the cell again, as text")
    elif role in TIMES and cell.data_type == "d" and "s" not in cell.number_format.lower():
        raise RowError(f"its {role} was taken as a date or as hours and minutes, {cell.value}. Write 0:01:30")
