"""Checkpoints. Each is a model folder, plus training.safetensors and checkpoint.json."""

import dataclasses
import json
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from asrkit._console import log
from asrkit._files import atomic_folder, surviving_folder, write_json
from asrkit.errors import RunError
from asrkit.shards import file_checksum
from asrkit.store import write_arrays
from asrkit.training._progress import Progress

VERSION = 1
_RECORD, _ARRAYS = "checkpoint.json", "training.safetensors"
_NAME = re.compile(r"\.?(step-\d+)(\.previous)?")


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose files match their checksums.

    Attributes:
        identity: The run's settings and its corpora's hashes.
        loaded: The weights that came from `init_from`.
    """

    folder: Path
    progress: Progress
    identity: dict[str, Any]
    loaded: list[str]

    def arrays(self) -> dict[str, np.ndarray]:
        return safetensors.numpy.load_file(self.folder / _ARRAYS)


class Checkpoints:
    def __init__(self, run_dir: Path, keep: int) -> None:
        self.folder, self._keep = run_dir / "checkpoints", keep

    def _all(self) -> list[Path]:
        """Newest first."""
        names = {match[1] for path in self.folder.glob("*step-*") if (match := _NAME.fullmatch(path.name))}
        ordered = sorted(names, key=lambda name: -int(name.removeprefix("step-")))
        return [surviving_folder(self.folder / name) for name in ordered]

    def newest(self) -> Path | None:
        """The newest sound checkpoint. Damaged ones after it are reported and set aside."""
        damaged: list[tuple[Path, str]] = []
        for folder in self._all():
            if fault := _damage(folder):
                damaged.append((folder, fault))
                continue
            for path, fault in damaged:
                log.warning("The checkpoint %s is damaged: %s. Using %s instead.", path, fault, folder.name)
                aside = path.with_name(f"damaged-{path.name}")
                if aside.exists():
                    shutil.rmtree(aside)
                path.rename(aside)
            return folder
        if damaged:
            raise RunError(
                f"Every checkpoint in {self.folder} is damaged (in {damaged[0][0].name}, {damaged[0][1]}). "
                "Restore one from a backup, or start a new run_dir, with init_from if model/ is sound."
            )
        return None

    def save(
        self,
        write_model: Callable[[Path], None],
        arrays: Mapping[str, np.ndarray],
        progress: Progress,
        identity: Mapping[str, Any],
        loaded: list[str],
    ) -> None:
        """Write a checkpoint, whole or not at all, and only then delete the oldest."""
        target = self.folder / f"step-{progress.step:08d}"
        try:
            for leftover in self.folder.glob(".step-*.partial"):
                shutil.rmtree(leftover)
            with atomic_folder(target) as partial:
                write_model(partial)
                write_arrays(partial / _ARRAYS, arrays)
                record = {"progress": dataclasses.asdict(progress), "identity": identity, "loaded": loaded}
                checksums = {file.name: file_checksum(file) for file in sorted(partial.iterdir())}
                write_json(partial / _RECORD, {"version": VERSION, **record, "checksums": checksums})
            for old in self._all()[self._keep :]:
                # Renamed first, so that a kill cannot leave half a checkpoint under a checkpoint's name.
                shutil.rmtree(old.rename(self.folder / f".{old.name.lstrip('.')}.partial"))
        except OSError as error:
            raise RunError(
                f"The checkpoint {target} cannot be written: {error.strerror or error}. Earlier checkpoints "
                "are intact. Mend that, and run the same command again."
            ) from error


def read_checkpoint(folder: Path) -> Checkpoint:
    record = json.loads((folder / _RECORD).read_bytes())
    return Checkpoint(folder, Progress(**record["progress"]), record["identity"], record["loaded"])


def _damage(folder: Path) -> str | None:
    try:
        record = json.loads((folder / _RECORD).read_bytes())
        if record["version"] > VERSION:
            raise RunError(
                f"{folder} has format version {record['version']}, and this asrkit reads up to {VERSION}. "
                "Upgrade asrkit."
            )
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
