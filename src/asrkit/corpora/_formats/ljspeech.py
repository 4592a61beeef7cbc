"""LJSpeech's table: `id|transcript|normalized` with no header, beside `wavs/ID.wav`."""

import itertools
import re
from collections.abc import Iterator

from asrkit._textfiles import read_lines
from asrkit.corpora._delimited import read_records
from asrkit.corpora._fields import Row
from asrkit.corpora._paths import Locator, is_audio_name
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import RowReader
from asrkit.corpora._utterance import Problem, RowError

_NAMES = ("id", "transcript", "normalized")
# LJSpeech's own quotes are text. A quoted id, or a doubled quote in a quoted cell, is a CSV writer's.
_CSV_QUOTING = re.compile(r'^"|\|"[^|]*""')


def is_ljspeech(path: Location, encoding: str | None) -> bool:
    lines = itertools.islice(read_lines(path, encoding=encoding), 5)
    rows = [line.replace('"', "").rstrip("| ").split("|") for _, line in lines]
    if any(is_audio_name(cell.strip()) for cells in rows for cell in cells):
        return False
    names = (name.strip() for name, *texts in rows if 0 < len(texts) < len(_NAMES) and len(name) < 200)
    return any((path.parent / "wavs" / f"{name}.wav").exists() for name in names if name.isprintable())


class LJSpeechReader(RowReader):
    rows_may_share_audio = False

    def locator(self) -> Locator:
        return Locator([self.path.parent], self.options.downloads)

    def rows(self) -> Iterator[Row | Problem]:
        for number, cells in self._records():
            if not "".join(cells).strip():
                continue
            while len(cells) > 2 and not cells[-1].strip():  # Editors add empty cells.
                cells.pop()
            place = f"{self.path}, line {number}"
            if 1 < len(cells) <= len(_NAMES):
                name, *_, spoken = cells  # The normalized text spells numbers out.
                yield Row(place, _NAMES, cells, given={"audio": f"wavs/{name.strip()}.wav", "text": spoken})
            else:
                yield RowError("is not `id|transcript|normalized transcript`").problem(cells[0][:80], place)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        if any(map(_CSV_QUOTING.search, self._lines())):
            return ((number, cells) for number, _, cells in read_records(self._lines(), 1, "|", len(_NAMES)))
        return ((number, line.split("|")) for number, line in enumerate(self._lines(), 1))

    def _lines(self) -> Iterator[str]:
        return (line for _, line in read_lines(self.path, encoding=self.options.encoding))
