"""JSON manifests: NeMo's, WeNet's, and any with recognisable keys."""

import itertools
from collections.abc import Iterator, Sequence

from asrkit.corpora._columns import MAX_TITLE_LINES, assign_roles, dialect_of, missing_roles, no_columns
from asrkit.corpora._fields import Row, object_row
from asrkit.corpora._jsonfiles import read_objects
from asrkit.corpora._reader import ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import RowReader
from asrkit.corpora._utterance import Problem, RowError
from asrkit.errors import CorpusError


class JsonLinesReader(RowReader):
    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        unreadable = unrecognised = None
        for row in itertools.islice(self.rows(), MAX_TITLE_LINES):
            if isinstance(row, Problem):
                unreadable = unreadable or CorpusError(row.reason)
            elif missing := missing_roles(assign_roles(row.names, options.columns, row.place), options):
                unrecognised = unrecognised or no_columns(row.place, row.names, missing, options)
            else:
                dialect = dialect_of(row.names)
                self.dialect = dialect if dialect in ("nemo", "wenet") else None
                return
        raise unrecognised or unreadable or CorpusError(f"{self.path}: is empty.")

    def rows(self) -> Iterator[Row | Problem]:
        for place, row in read_objects(self.path, self.options.encoding):
            yield row.problem(place, place) if isinstance(row, RowError) else object_row(place, row)
