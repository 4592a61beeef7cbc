"""A run's `model/`, which says in run.json from which step it is, and what the run wrote there."""

import json
import os
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from asrkit._console import log
from asrkit._files import atomic_folder, check_version, surviving_folder, write_json
from asrkit.errors import AsrkitError, RunError
from asrkit.pretrained import StoredModel
from asrkit.run._files import free_name, writing
from asrkit.run._progress import Scores
from asrkit.shards import file_checksum
from asrkit.store import read_folder, write_model_files

_RECORD, _VERSION = "run.json", 1


class Held(NamedTuple):
    """The step that a model is from, and its dev scores if there is a dev corpus."""

    step: int
    scores: Scores | None


class ModelFolder:
    """It may be a link, to a larger disk for one. What a user has put there or edited is never lost."""

    def __init__(self, run_dir: Path) -> None:
        self._run_dir, self.name = run_dir, run_dir / "model"

    @property
    def _target(self) -> Path:
        return Path(os.path.realpath(self.name))

    @property
    def _path(self) -> Path:
        return surviving_folder(self._target)

    def exists(self) -> bool:
        return (self._path / "model.json").exists() or any(self._path.glob("*.safetensors"))

    def read(self) -> StoredModel | None:
        """None if it is missing or damaged. Damage is reported."""
        try:
            return read_folder(self._path) if self.exists() else None
        except AsrkitError as error:
            log.warning("%s is damaged. %s", self.name, str(error).partition(" Copy ")[0])
            return None

    def held(self) -> Held | None:
        """None if the folder does not say, as those of released runs do not."""
        record = self._record()
        return Held(record["step"], record["scores"]) if record else None

    def write(self, model: StoredModel, held: Held) -> None:
        with writing(self.name), atomic_folder(self._target, keep_others=True) as new:
            write_model_files(model, new)
            checksums = {file.name: file_checksum(file) for file in sorted(new.iterdir())}
            self._keep_what_the_run_did_not_write(checksums)
            write_json(new / _RECORD, {"version": _VERSION, **held._asdict(), "checksums": checksums})

    def _keep_what_the_run_did_not_write(self, new: dict[str, int]) -> None:
        written = self._record().get("checksums", {})
        in_the_way = (self._path / name for name in new if (self._path / name).is_file())
        if others := [x for x in in_the_way if file_checksum(x) not in (written.get(x.name), new[x.name])]:
            kept = free_name(self._run_dir / "kept-from-model")
            kept.mkdir()
            for file in others:
                shutil.copy2(file, kept)
            names = ", ".join(file.name for file in others)
            log.warning("%s is replaced. What it held as %s is kept in %s.", self.name, names, kept)

    def _record(self) -> dict[str, Any]:
        path = self._path / _RECORD
        if not path.exists():
            return {}
        try:
            record = json.loads(path.read_bytes())
            check_version(path, record["version"], _VERSION, RunError)
            return {key: record[key] for key in ("step", "scores", "checksums")}
        except (ValueError, KeyError, TypeError) as error:
            raise RunError(
                f"{path} cannot be parsed ({error!r}). Delete it, and it is made again."
            ) from error
