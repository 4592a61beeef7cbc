"""Callbacks that copy metrics.jsonl to an experiment tracker. A resumed run continues its entry there."""

import importlib
import json
import re
import time
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from asrkit._choices import choose
from asrkit._extras import install_hint
from asrkit._files import check_version, write_json
from asrkit.config import Config, leaves
from asrkit.errors import ConfigError, RunError
from asrkit.run import TRACKERS
from asrkit.training._callbacks import Callback, Run

_VERSION = 1


def _require(package: str) -> ModuleType:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ConfigError(
            f"callbacks: {package} cannot be imported ({error}). Run: {install_hint(package)}"
        ) from error


def _known_ids(run: Run) -> dict[str, str]:
    """The ids that trackers gave this run before. A run that starts from nothing gets new ones."""
    path = run.config.run_dir / TRACKERS
    if not run.step or not path.exists():
        return {}
    try:
        stored = json.loads(path.read_bytes())
        check_version(path, stored["version"], _VERSION, RunError)
        return dict(stored["ids"])
    except (ValueError, KeyError, TypeError) as error:
        raise RunError(
            f"{path} cannot be parsed ({error!r}). Delete it, and new entries are made."
        ) from error


def _remember(run: Run, tracker: str, identifier: str) -> None:
    path = run.config.run_dir / TRACKERS
    others = json.loads(path.read_bytes())["ids"] if path.exists() else {}
    write_json(path, {"version": _VERSION, "ids": others | {tracker: identifier}})


class WandbLogger(Callback):
    """Logs to Weights & Biases. Its options go to `wandb.init`, such as `project` and `mode: offline`."""

    def __init__(self, **options: Any) -> None:
        self._wandb, self._options = _require("wandb"), options
        self._entry: Any = None

    def on_start(self, run: Run) -> None:
        if not run.is_chief:
            return
        folder = run.config.run_dir
        defaults = {"project": "asrkit", "name": folder.name, "dir": folder, "resume": "allow"}
        defaults |= {"id": _known_ids(run).get("wandb"), "config": run.config.model_dump(mode="json")}
        try:
            self._entry = self._wandb.init(**defaults | self._options)
        except (self._wandb.Error, TypeError) as error:
            raise ConfigError(f"callbacks: wandb cannot start: {error}") from error
        # W&B drops a step that it has seen, and a resumed run repeats those after its checkpoint.
        self._entry.define_metric("*", step_metric="update")
        _remember(run, "wandb", self._entry.id)

    def on_log(self, run: Run, metrics: Mapping[str, float]) -> None:
        if self._entry:
            self._entry.log({"update": run.step, **metrics})

    def on_error(self, run: Run, error: BaseException) -> None:
        if self._entry:
            self._entry.finish(exit_code=1)

    def on_end(self, run: Run) -> None:
        if self._entry:
            self._entry.finish()


def _mlflow_key(name: str) -> str:
    """MLflow refuses most punctuation. Its file store takes "a/b" for a path, which clashes with "a"."""
    return re.sub(r"[^\w.-]", "_", name.replace("/", "."))


class MlflowLogger(Callback):
    """Logs to MLflow.

    Args:
        tracking_uri: By default MLflow's own, which `$MLFLOW_TRACKING_URI` sets.
        experiment: It is made if there is none of this name.
        name: By default the run folder's.
    """

    def __init__(
        self, tracking_uri: str | None = None, experiment: str = "asrkit", name: str | None = None
    ) -> None:
        self._mlflow, self._uri, self._experiment, self._name = (
            _require("mlflow"),
            tracking_uri,
            experiment,
            name,
        )
        self._id: str | None = None

    def on_start(self, run: Run) -> None:
        if not run.is_chief:
            return
        try:
            self._client = self._mlflow.MlflowClient(self._uri)
            self._id = _known_ids(run).get("mlflow") or self._create(run)
            self._client.update_run(self._id, "RUNNING")
        except self._mlflow.MlflowException as error:
            self._id = None
            raise ConfigError(f"callbacks: mlflow cannot start: {error}") from error
        _remember(run, "mlflow", self._id)

    def _create(self, run: Run) -> str:
        known = self._client.get_experiment_by_name(self._experiment)
        experiment = known.experiment_id if known else self._client.create_experiment(self._experiment)
        entry = self._client.create_run(experiment, run_name=self._name or run.config.run_dir.name)
        settings = leaves(run.config.model_dump(mode="json")).items()
        parameters = [self._mlflow.entities.Param(_mlflow_key(key), str(value)) for key, value in settings]
        self._client.log_batch(entry.info.run_id, params=parameters)
        return entry.info.run_id

    def on_log(self, run: Run, metrics: Mapping[str, float]) -> None:
        if self._id:
            now = round(1000 * time.time())
            points = [
                self._mlflow.entities.Metric(_mlflow_key(name), x, now, run.step)
                for name, x in metrics.items()
            ]
            self._client.log_batch(self._id, metrics=points)

    def on_error(self, run: Run, error: BaseException) -> None:
        if self._id:
            self._client.set_terminated(self._id, "FAILED")

    def on_end(self, run: Run) -> None:
        if self._id:
            self._client.set_terminated(self._id)


CALLBACKS: dict[str, type[Callback]] = {"wandb": WandbLogger, "mlflow": MlflowLogger}


def all_callbacks(config: Config, given: Sequence[Callback]) -> list[Callback]:
    """The config's, then those from Python. Trackers come last, so that they get the others' metrics."""
    own = [choose("callback", each.path, CALLBACKS, Callback, each.options) for each in config.callbacks]
    return sorted([*own, *given], key=lambda callback: type(callback) in CALLBACKS.values())
