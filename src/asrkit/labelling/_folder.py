"""The folder that `label` writes. Finished recordings go to a journal, so that a stopped run continues."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from asrkit._files import atomic_file, check_version, write_json
from asrkit.errors import RunError

MANIFEST, SKIPPED, RECORD = "manifest.jsonl", "skipped.jsonl", "label.json"
_JOURNAL, _LOCK = ".asrkit-journal", ".asrkit-lock"
_FORMAT, _VERSION = "asrkit-labels", 1

Row = dict[str, Any]


@contextmanager
def open_folder(path: Path) -> Iterator["LabelFolder"]:
    """Hold the folder, after checking that nothing in it would be lost."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(path / _LOCK, timeout=0):
            yield LabelFolder(path)
    except filelock.Timeout as error:
        raise RunError(f"{path}: another `asrkit label` is writing there. Name another folder.") from error
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RunError(f"{path}: cannot be written: {error.strerror or error}.") from error


class LabelFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._journal = path, path / _JOURNAL
        self._refuse_others_files()
        self._positions: dict[str, int] = {}
        with self._journal.open("a+b") as journal:
            position = journal.seek(0)
            while (line := journal.readline()).endswith(b"\n"):
                self._positions[line.partition(b" ")[0].decode(errors="replace")] = position
                position += len(line)
            journal.truncate(position)  # A kill may have left half a line.

    def __contains__(self, key: str) -> bool:
        return key in self._positions

    def add(self, key: str, rows: list[Row]) -> None:
        """Keep a recording's rows, under a digest of all that they depend on."""
        with self._journal.open("ab") as journal:
            self._positions[key] = journal.tell()
            journal.write(f"{key} {json.dumps(rows)}\n".encode())

    def rows(self, keys: Iterable[str]) -> Iterator[Row]:
        with self._journal.open("rb") as journal:
            for key in keys:
                journal.seek(self._positions[key])
                yield from json.loads(journal.readline().partition(b" ")[2])

    def write(self, rows: Iterable[Row], facts: Mapping[str, Any]) -> None:
        """Rows with a `reason` go among the skipped, and the others into the manifest."""
        with (
            atomic_file(self.path / MANIFEST) as manifest,
            atomic_file(self.path / SKIPPED) as skipped,
        ):
            # A file's name may hold bytes that are no UTF-8. Escaped, they are still JSON.
            with (
                manifest.open("w", encoding="utf-8", errors="backslashreplace") as kept,
                skipped.open("w", encoding="utf-8", errors="backslashreplace") as left_out,
            ):
                for row in rows:
                    print(json.dumps(row, ensure_ascii=False), file=left_out if "reason" in row else kept)
            self._refuse_others_files()
            digests = {MANIFEST: _digest(manifest), SKIPPED: _digest(skipped)}
            write_json(
                self.path / RECORD, {"format": _FORMAT, "version": _VERSION, **facts, "sha256": digests}
            )

    def forget(self) -> None:
        self._journal.unlink()

    def _refuse_others_files(self) -> None:
        digests = self._recorded_digests()
        for name in MANIFEST, SKIPPED:
            if (file := self.path / name).exists() and _digest(file) != digests.get(name):
                raise _not_ours(file)

    def _recorded_digests(self) -> dict[str, str]:
        if not (file := self.path / RECORD).exists():
            return {}
        try:
            record = json.loads(file.read_bytes())
            if record["format"] == _FORMAT:
                check_version(file, record["version"], _VERSION, RunError)
                return dict(record["sha256"])
        except (ValueError, KeyError, TypeError) as error:
            raise _not_ours(file) from error
        raise _not_ours(file)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _not_ours(path: Path) -> RunError:
    return RunError(
        f"{path}: was not written by `asrkit label`, or was edited since. Move it, or name another folder."
    )
