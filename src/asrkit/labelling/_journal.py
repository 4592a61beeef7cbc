"""The rows of recordings that are labelled but not yet in the corpus, so that a stopped run continues."""

import json
import re
from collections.abc import Collection
from pathlib import Path

from asrkit._files import atomic_file
from asrkit._ledger import digest
from asrkit.labelling._folder import Row, Side

_LINE = re.compile(rb"(\w+) (\w+) .*\]\n")


class Journal:
    """A line for each recording: a digest of its name, one of all that its rows depend on, and the rows."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ".asrkit-journal"
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        self._lines = {
            (found[1].decode(), found[2].decode()): line for line in lines if (found := _LINE.match(line))
        }
        self._rewrite()  # A kill may have left half a line.

    def get(self, side: Side, inputs: object) -> list[Row] | None:
        line = self._lines.get((digest(side), digest(inputs)))
        return None if line is None else json.loads(line.split(b" ", 2)[2])

    def add(self, side: Side, inputs: object, rows: list[Row]) -> None:
        key = digest(side), digest(inputs)
        self._lines[key] = f"{' '.join(key)} {json.dumps(rows)}\n".encode()
        with self._path.open("ab") as file:
            file.write(self._lines[key])

    def forget(self, sides: Collection[Side]) -> None:
        names = set(map(digest, sides))
        self._lines = {key: line for key, line in self._lines.items() if key[0] not in names}
        self._rewrite()

    def _rewrite(self) -> None:
        if not self._lines:
            self._path.unlink(missing_ok=True)
            return
        with atomic_file(self._path) as partial:
            partial.write_bytes(b"".join(self._lines.values()))
