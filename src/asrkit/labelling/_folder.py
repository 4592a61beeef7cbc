"""The folder that `label` writes. Each run adds its recordings, and leaves the others' rows alone."""

import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from asrkit._files import check_version
from asrkit._ledger import file_digest
from asrkit._outputs import Output
from asrkit.errors import RunError

MANIFEST, SKIPPED, RECORD = "manifest.jsonl", "skipped.jsonl", "label.json"
_FORMAT, _VERSION = "asrkit-labels", 2  # Version 1 has no `recordings`.

Row = dict[str, Any]


class Side(NamedTuple):
    """What is labelled at a time: a file, by its real path, or one channel of it."""

    path: str
    channel: int | None


@contextmanager
def open_folder(path: str | os.PathLike[str], overwrite: bool) -> Iterator["LabelFolder"]:
    """Hold the folder, after checking that nothing in it would be lost."""
    folder = LabelFolder(path, overwrite)
    folder.check()
    with folder.naming_failures():
        folder.path.mkdir(parents=True, exist_ok=True)
        with folder.locked():
            folder.check()
            folder.read()
            yield folder


class LabelFolder(Output):
    """The corpus as it is on the disk after `read`, and as it is to be after each `put`.

    Attributes:
        kept, skipped: The rows of the manifest, and of what was left out.
        recordings: The `teacher` of each, and digests of its `inputs`.
    """

    manifest, error = RECORD, RunError

    def __init__(self, path: str | os.PathLike[str], overwrite: bool) -> None:
        super().__init__(path, is_folder=True, overwrite=overwrite)
        self.kept: dict[Side, list[Row]] = {}
        self.skipped: dict[Side, list[Row]] = {}
        self.recordings: dict[Side, Row] = {}

    def own_files(self) -> list[Path]:
        return [self.path / name for name in (RECORD, MANIFEST, SKIPPED)]

    def objection(self, new: Path | None) -> str | None:
        record = self._record()
        for file in filter(Path.exists, self.own_files()):
            if not record:
                return f"holds a {file.name} that was not written by `asrkit label`"
            if file.name != RECORD and file_digest(file) != record["sha256"].get(file.name):
                return f"holds a {file.name} that was edited since `asrkit label` wrote it"
        return None

    def read(self) -> None:
        self.kept, self.skipped = self._rows(MANIFEST), self._rows(SKIPPED)
        if (self.path / MANIFEST).exists() and not self.objection(None):
            listed = self._record().get("recordings", ())
            self.recordings = {Side(each["path"], each["channel"]): each for each in listed}

    def rows(self, side: Side) -> list[Row]:
        return self.kept.get(side, []) + self.skipped.get(side, [])

    def put(self, side: Side, rows: list[Row], facts: Mapping[str, Any]) -> None:
        """Rows with a `reason` go among the skipped, and the others into the manifest."""
        self.kept[side] = [row for row in rows if "reason" not in row]
        self.skipped[side] = [row for row in rows if "reason" in row]
        self.recordings[side] = {**side._asdict(), **facts}

    def write(self, facts: Mapping[str, Any]) -> None:
        aside = self.aside()
        for name, sides in (MANIFEST, self.kept), (SKIPPED, self.skipped):
            # A file's name may hold bytes that are no UTF-8. Escaped, they are still JSON.
            with (aside / name).open("w", encoding="utf-8", errors="backslashreplace") as file:
                for rows in sides.values():
                    file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        digests = {name: file_digest(aside / name) for name in (MANIFEST, SKIPPED)}
        record = {"format": _FORMAT, "version": _VERSION, **facts, "sha256": digests}
        (aside / RECORD).write_text(
            json.dumps(record | {"recordings": list(self.recordings.values())}, indent=2) + "\n"
        )
        self.move_in()

    def _record(self) -> dict[str, Any]:
        """Empty unless `label` wrote it."""
        try:
            record = json.loads((self.path / RECORD).read_bytes())
            if record["format"] != _FORMAT:
                return {}
            check_version(self.path / RECORD, record["version"], _VERSION, RunError)
            return {**record, "sha256": dict(record["sha256"])}
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return {}

    def _rows(self, name: str) -> dict[Side, list[Row]]:
        path, real_path = self.path / name, functools.cache(os.path.realpath)
        sides = defaultdict(list)
        for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), start=1):
            try:
                if line.strip():
                    row = json.loads(line)
                    sides[Side(real_path(self.path / row["audio_filepath"]), row.get("channel"))].append(row)
            except (ValueError, KeyError, TypeError) as error:
                raise RunError(
                    f"{path}, line {number}: is not JSON with an audio_filepath, so `asrkit label` cannot "
                    "keep it. Mend that line, or name another folder."
                ) from error
        return dict(sides)
