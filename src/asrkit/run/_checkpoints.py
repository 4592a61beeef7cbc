"""Checkpoints. Each is a model folder, plus training.safetensors and checkpoint.json."""

import dataclasses
import json
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from asrkit._console import log
from asrkit._files import atomic_folder, check_version, surviving_folder, write_json
from asrkit.errors import RunError
from asrkit.pretrained import StoredModel
from asrkit.run._files import free_name
from asrkit.run._identity import Identity
from asrkit.run._migrations import VERSION, migrate_checkpoint
from asrkit.run._progress import Progress
from asrkit.shards import file_checksum
from asrkit.store import write_arrays, write_model_files

UNMERGED = "unmerged.safetensors"
_RECORD, _ARRAYS = "checkpoint.json", "training.safetensors"
_NAME = re.compile(r"\.?(step-\d+)(\.previous)?")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose files match their checksums.

    Attributes:
        loaded: The weights that came from `init_from`.
    """

    folder: Path
    progress: Progress
    identity: Identity
    loaded: list[str]

    def arrays(self) -> dict[str, np.ndarray]:
        arrays = safetensors.numpy.load_file(self.folder / _ARRAYS)
        if (self.folder / UNMERGED).exists():
            arrays |= safetensors.numpy.load_file(self.folder / UNMERGED)
        return arrays


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A copy of what a checkpoint holds, so that training can go on while it is written.

    Attributes:
        constants: Files of arrays that never change in the run. One that is `None` is the last checkpoint's.
    """

    model: StoredModel
    arrays: Mapping[str, np.ndarray]
    constants: Mapping[str, Mapping[str, np.ndarray] | None]
    progress: Progress
    identity: Identity
    loaded: list[str]


class Checkpoints:
    def __init__(self, run_dir: Path) -> None:
        self.folder = run_dir / "checkpoints"
        self._last: Path | None = None  # The one that was resumed or written.

    def _all(self) -> list[Path]:
        """Newest first."""
        names = {match[1] for path in self.folder.glob("*step-*") if (match := _NAME.fullmatch(path.name))}
        ordered = sorted(names, key=lambda name: -int(name.removeprefix("step-")))
        return [surviving_folder(self.folder / name) for name in ordered]

    def peek(self) -> Checkpoint | None:
        """The newest sound checkpoint, with nothing reported or set aside."""
        return next((read_checkpoint(folder) for folder in self._all() if not _damage(folder)), None)

    def newest(self) -> Path | None:
        """The newest sound checkpoint. Damaged ones after it are reported and set aside."""
        damaged: list[tuple[Path, str]] = []
        for folder in self._all():
            if fault := _damage(folder):
                damaged.append((folder, fault))
                continue
            for path, fault in damaged:
                log.warning("The checkpoint %s is damaged: %s. Using %s instead.", path, fault, folder.name)
                path.rename(free_name(path.with_name(f"damaged-{path.name}")))
            self._last = folder
            return folder
        if damaged:
            raise RunError(
                f"Every checkpoint in {self.folder} is damaged (in {damaged[0][0].name}, {damaged[0][1]}). "
                "Restore one from a backup, or start a new run_dir, with init_from if model/ is sound."
            )
        return None

    def were_damaged_after(self, step: int) -> bool:
        return any(
            path.name > f"damaged-{self._folder_of(step).name}" for path in self.folder.glob("damaged-*")
        )

    def at_step(self, step: int) -> Checkpoint | None:
        """The checkpoint of that step, if it is still there and sound."""
        folder = surviving_folder(self._folder_of(step))
        return None if _damage(folder) else read_checkpoint(folder)

    def _folder_of(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def last_holds(self, file: str, names: Collection[str]) -> bool:
        """Whether the last checkpoint has a file with just these arrays, which the next can share."""
        if self._last is None or not (self._last / file).is_file():
            return False
        with safetensors.safe_open(self._last / file, "numpy") as arrays:
            return set(arrays.keys()) == set(names)

    def save(self, snapshot: Snapshot) -> None:
        """Write a checkpoint, whole or not at all, and only then delete the oldest."""
        target = self._folder_of(snapshot.progress.step)
        try:
            for leftover in self.folder.glob(".step-*.partial"):
                shutil.rmtree(leftover)
            with atomic_folder(target, keep_others=True) as partial:
                self._write(snapshot, partial)
            self._last = target
            for old in self._all()[snapshot.identity.config.train.keep_checkpoints :]:
                _delete(old)
        except OSError as error:
            raise RunError(
                f"The checkpoint {target} cannot be written: {error.strerror or error}. Earlier checkpoints "
                "are intact. Fix that, and run the same command again."
            ) from error

    def _write(self, snapshot: Snapshot, folder: Path) -> None:
        checksums = {}
        for name, arrays in snapshot.constants.items():
            if arrays is not None:
                write_arrays(folder / name, arrays)
                continue
            assert self._last is not None
            # Its first checksum stays, so that damage since then is still found.
            checksums[name] = _read_record(self._last)["checksums"][name]
            try:
                (folder / name).hardlink_to(self._last / name)
            except OSError:  # Some file systems have no links.
                shutil.copyfile(self._last / name, folder / name)
        write_model_files(snapshot.model, folder)
        write_arrays(folder / _ARRAYS, snapshot.arrays)
        checksums |= {
            file.name: file_checksum(file) for file in folder.iterdir() if file.name not in checksums
        }
        record = {
            "version": VERSION,
            "progress": dataclasses.asdict(snapshot.progress),
            "identity": snapshot.identity.as_data(),
            "loaded": snapshot.loaded,
            "checksums": dict(sorted(checksums.items())),
        }
        write_json(folder / _RECORD, record)


def _delete(folder: Path) -> None:
    """Delete a checkpoint. What a user has put in it is moved to a folder beside it."""
    name = folder.name.lstrip(".")
    try:
        ours = {_RECORD, *_read_record(folder)["checksums"]}
    except (FileNotFoundError, ValueError, KeyError, TypeError):  # There is no telling whose files these are.
        folder.rename(free_name(folder.with_name(f"damaged-{name}")))
        return
    if others := [entry for entry in folder.iterdir() if entry.name not in ours]:
        kept = free_name(folder.with_name(f"kept-from-{name}"))
        kept.mkdir()
        for entry in others:
            entry.rename(kept / entry.name)
        log.info("%s is deleted. The files in it that asrkit did not write are now in %s.", folder, kept)
    # Renamed first, so that a kill cannot leave half a checkpoint under a checkpoint's name.
    shutil.rmtree(folder.rename(folder.with_name(f".{name}.partial")))


def _read_record(folder: Path) -> dict[str, Any]:
    return json.loads((folder / _RECORD).read_bytes())


def read_checkpoint(folder: Path) -> Checkpoint:
    record = migrate_checkpoint(_read_record(folder))
    identity = Identity.from_data(record["identity"])
    return Checkpoint(folder, Progress(**record["progress"]), identity, record["loaded"])


def _damage(folder: Path) -> str | None:
    try:
        record = _read_record(folder)
        check_version(folder, record["version"], VERSION, RunError)
        read_checkpoint(folder)
        for name, checksum in record["checksums"].items():
            if file_checksum(folder / name) != checksum:
                return f"{name} fails its checksum"
    except FileNotFoundError as error:
        return f"{Path(error.filename).name} is missing"
    except (ValueError, KeyError, TypeError, AttributeError):
        return f"{_RECORD} cannot be parsed"
    except OSError as error:
        raise RunError(f"The checkpoint {folder} cannot be read: {error}.") from error
    return None
