"""Saving a run while it goes on: its state is copied between two updates, and written by a thread."""

import copy
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from asrkit.models import describe_model
from asrkit.pretrained import StoredModel
from asrkit.store import FROZEN, save_stored, shared_value
from asrkit.training._checkpoints import UNMERGED, Checkpoints, Snapshot
from asrkit.training._progress import LATEST, Progress, Variant
from asrkit.training._step import TrainStep
from asrkit.training._task import Task


class Saver:
    """Writes checkpoints and `model/`, in the order in which they were asked for. Only the chief has one."""

    def __init__(self, checkpoints: Checkpoints, task: Task, step: TrainStep) -> None:
        self._checkpoints, self._task, self._step = checkpoints, task, step
        self.model_folder = task.config.run_dir / "model"
        self._thread = ThreadPoolExecutor(1, "saver")
        self._writing: Future[None] | None = None

    def finished_model(self, variant: Variant = LATEST, *, without: Iterable[str] = ()) -> StoredModel:
        """A copy of the model as it would be shipped."""
        model, left_out = self._task.model, set(without)
        finished = self._step.finished_values(variant)
        frozen, weights = set(self._task.parameters.frozen_names()), {}
        for name, weight in model.named_weights().items():
            if name in left_out:
                continue
            if name in finished:
                weights[name] = finished[name]
            else:
                weights[name] = shared_value(weight) if name in frozen else weight.numpy()
        return StoredModel(describe_model(model), weights, self._task.tokenizer, model.longest_seconds)

    def save(self, progress: Progress | None, model: StoredModel | None = None) -> None:
        """Write a checkpoint at `progress`, and then `model`, so that it is never from a lost future."""
        self.wait()
        snapshot = None if progress is None else self._snapshot(progress)

        def write() -> None:
            if snapshot is not None:
                self._checkpoints.save(snapshot)
            if model is not None:
                save_stored(model, self.model_folder)

        self._writing = self._thread.submit(write)

    def _snapshot(self, progress: Progress) -> Snapshot:
        task, parameters = self._task, self._task.parameters
        frozen = {name: name for name in parameters.frozen_names()}
        under_adapters = {f"unmerged/{name}": name for name in parameters.adapted}
        constants: dict[str, Mapping[str, np.ndarray] | None] = {}
        for file, names in (FROZEN, frozen), (UNMERGED, under_adapters):
            if names and self._checkpoints.last_holds(file, names):
                constants[file] = None
            elif names:
                constants[file] = {
                    key: shared_value(parameters.everything[name]) for key, name in names.items()
                }
        model = self.finished_model(without=frozen)
        return Snapshot(
            model, self._step.state(), constants, copy.deepcopy(progress), task.identity, task.loaded
        )

    def raise_if_failed(self) -> None:
        if self._writing is not None and self._writing.done():
            self.wait()

    def wait(self) -> None:
        """Return when all is written, or raise what went wrong."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()
