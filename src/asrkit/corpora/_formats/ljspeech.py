"""LJSpeech's table: `id|transcript|normalized` with no header and no quoting, beside `wavs/ID.wav`."""

import itertools
from collections.abc import Iterator

from asrkit._textfiles import read_lines
from asrkit.corpora._paths import Locator, is_audio_name
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import Row, RowReader
from asrkit.corpora._utterance import Problem, RowError

_NAMES = ("id", "transcript", "normalized")


def is_ljspeech(path: Location, encoding: str | None) -> bool:
    rows = [line.split("|") for _, line in itertools.islice(read_lines(path, encoding=encoding), 5)]
    if any(is_audio_name(cell.strip()) for cells in rows for cell in cells):
        return False
    names = (name.strip() for name, *texts in rows if 0 < len(texts) < len(_NAMES) and len(name) < 200)
    return any((path.parent / "wavs" / f"{name}.wav").exists() for name in names if name.isprintable())


class LJSpeechReader(RowReader):
    rows_may_share_audio = False

    def locator(self) -> Locator:
        return Locator([self.path.parent], self.options.downloads)

    def rows(self) -> Iterator[Row | Problem]:
        for number, line in read_lines(self.path, encoding=self.options.encoding):
            place, cells = f"{self.path}, line {number}", line.split("|")
            name, *texts = cells
            if 1 < len(cells) <= len(_NAMES):
                spoken = texts[-1].strip() or texts[0]  # The normalized text spells numbers out.
                yield Row(place, _NAMES, cells, given={"audio": f"wavs/{name.strip()}.wav", "text": spoken})
            elif line.strip():
                yield RowError("is not `id|transcript|normalized transcript`").problem(name[:80], place)
