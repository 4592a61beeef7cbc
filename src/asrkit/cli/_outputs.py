"""Files that commands write. They are checked before the work, and never take the place of a user's own."""

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from asrkit._files import write_text
from asrkit.errors import ConfigError, DataError

_RECORD, _VERSION = ".asrkit-written.jsonl", 1


def check_output(path: Path, option: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse a path that cannot be written, or that holds something which would be lost."""
    try:
        if path.is_dir():
            raise ConfigError(f"{option}: {path} is a folder. Name another file.")
        if os.path.lexists(path) and not (path.is_file() and (not path.stat().st_size or is_ours(path))):
            raise ConfigError(
                f"{option}: {path} exists, and is not as asrkit wrote it, so it is left alone. "
                "Move it away, or choose another path."
            )
        nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> DataError:
    return DataError(f"{path}: cannot be written: {error.strerror}. Choose another path.")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class OutputFolder:
    """A file for each recording.

    A transcript cannot be told from a reference or from a corrected copy, so a hidden file in the folder
    lists the checksums of what was written. Only such files are replaced.
    """

    def __init__(self, folder: Path, sources: Sequence[str], suffix: str) -> None:
        self._folder, self._targets = (
            folder,
            {source: folder / f"{Path(source).stem}.{suffix}" for source in sources},
        )
        first_sources: dict[Path, str] = {}
        for source, target in self._targets.items():
            if (first := first_sources.setdefault(target, source)) != source:
                raise ConfigError(
                    f"{first} and {source} would both be written to {target}. Transcribe them apart."
                )
        self._written = self._read_record()
        for target in first_sources:
            check_output(target, "--out-dir", self._is_ours)

    def write(self, source: str, text: str) -> None:
        target = self._targets[source]
        check_output(target, "--out-dir", self._is_ours)  # Hours may have passed.
        entry = self._entry(target, text.encode())
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if entry not in self._written:  # First, so that a kill leaves no file that is not listed.
                with (self._folder / _RECORD).open("a", encoding="ascii") as record:
                    record.write(entry + "\n")
                self._written.add(entry)
            write_text(target, text)
        except OSError as error:
            raise _unwritable(target, error) from error

    def _read_record(self) -> set[str]:
        path = self._folder / _RECORD
        try:
            return set(path.read_text("ascii", "replace").splitlines()) if path.exists() else set()
        except OSError as error:
            raise _unwritable(path, error) from error

    def _is_ours(self, path: Path) -> bool:
        return self._entry(path, path.read_bytes()) in self._written

    def _entry(self, path: Path, content: bytes) -> str:
        return json.dumps({"version": _VERSION, "file": path.name, "sha256": _digest(content)})
