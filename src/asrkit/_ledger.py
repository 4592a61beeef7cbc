"""Outputs that have no manifest of their own.

A transcript cannot be told from a reference, a corrected copy or another model's, so one hidden file in the
folder lists what was written there: each file's checksum, and digests of what it was made from.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from asrkit._console import log
from asrkit._files import check_version
from asrkit._outputs import Output, files_in
from asrkit.errors import DataError

LEDGER, _VERSION = ".asrkit-written.jsonl", 2  # Version 1 has only `file` and `sha256`.
_UNKNOWN = "differs from the new one, and there is no record of what it was made from"

Entry = dict[str, Any]


def file_digest(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(facts: object) -> str:
    """A short name for plain data."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:16]


class Ledger:
    """The entries of one folder. Lines are only ever added, so each is read once."""

    def __init__(self, folder: Path) -> None:
        self.path, self._position = folder / LEDGER, 0
        self._entries: dict[str, list[Entry]] = defaultdict(list)

    def entries(self) -> Mapping[str, list[Entry]]:
        """By the name of the file."""
        if self.path.exists():
            with self.path.open("rb") as file:
                file.seek(self._position)
                while (line := file.readline()).endswith(b"\n"):
                    self._read(line)
                    self._position += len(line)
        return self._entries

    def add(self, entry: Entry) -> None:
        if entry not in self.entries().get(entry["file"], ()):
            with self.path.open("ab") as file:
                is_torn = file.tell() > self._position
                file.write(b"\n" * is_torn + json.dumps(entry).encode() + b"\n")

    def _read(self, line: bytes) -> None:
        try:
            entry = json.loads(line)
            check_version(self.path, entry["version"], _VERSION, DataError)
            self._entries[entry["file"]].append(entry)
        except (ValueError, KeyError, TypeError):
            return  # A full disk tore it. Its file counts as the user's own, which is the safe side.


class RecordedOutput(Output):
    """An output that is judged by the ledger: beside a file, or inside a folder.

    Args:
        inputs: Plain data for all that it is made from, under nouns that a refusal can name, such as "model".
            More may be added as they become known: `check` goes by those that are there.
        recognise: Whether a file that no ledger lists looks like such an output. The work is then done, since
            it may well give the same content.
        ledger: One to share among the many outputs of a folder.

    Attributes:
        parts: The entries of a corpus that it covers, each as its name and plain data.
        left_out: The names of those that could not be used. A later output may have gained these.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        inputs: Mapping[str, object] | None = None,
        *,
        is_folder: bool = False,
        overwrite: bool = False,
        recognise: Callable[[Path], bool] = lambda path: False,
        companions: Iterable[Path] = (),
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__(path, is_folder=is_folder, overwrite=overwrite, companions=companions)
        self.inputs, self._recognise = dict(inputs or {}), recognise
        self.left_out: Collection[str] = ()
        self.parts: Sequence[tuple[str, object]] | None = None
        self._ledger = ledger if ledger and ledger.path.parent == self._folder else Ledger(self._folder)

    def write_text(self, text: str) -> None:
        with self.writing() as aside:
            aside.write_text(text, encoding="utf-8", errors="backslashreplace")

    def own_files(self) -> list[Path]:
        listed = self._ledger.entries()
        files = [*files_in(self.path), *self.companions]
        return [file for file in files if file.is_file() and self._name(file) in listed]

    def objection(self, new: Path | None) -> str | None:
        files = self.own_files()
        if not files or (self.path.is_file() and self.path not in files):
            if self._recognise(self.path):
                return _UNKNOWN if new else None
            return f"{'holds files' if self.is_folder else 'is a file'} that asrkit has no record of writing"
        for file in files:
            checksum, name = file_digest(file), self._name(file)
            entries = [each for each in self._ledger.entries()[name] if each.get("sha256") == checksum]
            if not entries:
                what = "has" if file == self.path else f"includes a {name} that has"
                return f"{what} changed since asrkit wrote it"
            reasons = [self._difference(each, is_built=new is not None) for each in entries]
            if all(reasons):
                return reasons[-1]
        return None

    def record(self, new: Path) -> None:
        """Before the move, so that a kill leaves no file that is not listed."""
        ledger = self._ledger if self._folder.exists() else Ledger(new)
        facts = {"inputs": self._digests(), "parts": digest(self.parts), "left_out": sorted(self.left_out)}
        try:
            for place, file in self._places(new).items():
                ledger.add(
                    {"version": _VERSION, "file": self._name(place), "sha256": file_digest(file), **facts}
                )
        except PermissionError:
            log.warning("%s is not writable, so only --overwrite can replace %s.", ledger.path, self.name)

    def _difference(self, entry: Entry, *, is_built: bool) -> str | None:
        if "inputs" not in entry:
            return _UNKNOWN if is_built else None
        old, new = entry["inputs"], self._digests()
        if differing := [name for name in (old | new if is_built else new) if old.get(name) != new.get(name)]:
            return f"was not made from the same {' and '.join(differing)}"
        lacked = set(entry["left_out"])
        if lost := sorted(set(self.left_out) - lacked):
            return f"was made before {lost[0]!r} became unreadable"
        if self.parts and digest([each for each in self.parts if each[0] not in lacked]) != entry["parts"]:
            return "was not made from the same utterances"
        return None

    def _digests(self) -> dict[str, str]:
        return {name: digest(value) for name, value in self.inputs.items()}

    def _name(self, file: Path) -> str:
        return file.relative_to(self._folder).as_posix()
