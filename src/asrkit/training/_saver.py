"""Saving a run while it goes on: its state is copied between two updates, and written by a thread."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from asrkit._console import log
from asrkit.models import describe_model
from asrkit.pretrained import StoredModel
from asrkit.run import (
    LATEST,
    UNMERGED,
    Checkpoints,
    Held,
    ModelFolder,
    Progress,
    Snapshot,
    Variant,
)
from asrkit.store import FROZEN, family_of, read_folder, shared_value, weights_digest
from asrkit.training._provenance import provenance_of, with_provenance
from asrkit.training._start import read_original
from asrkit.training._step import TrainStep
from asrkit.training._task import Task


class Saver:
    """Writes checkpoints and `model/`, in the order in which they were asked for. Only the chief has one.

    Attributes:
        held: What `model/` holds, or will once all is written.
    """

    def __init__(self, checkpoints: Checkpoints, task: Task, step: TrainStep) -> None:
        self._checkpoints, self._task, self._step = checkpoints, task, step
        self.folder = ModelFolder(task.config.run_dir)
        self.held: Held | None = None
        self._thread = ThreadPoolExecutor(1, "saver")
        self._writing: Future[None] | None = None

    def save(self, progress: Progress) -> None:
        """Write a checkpoint and then, if this step is the best, `model/`, which so is never ahead of it."""
        self.wait()
        snapshot, best = self._snapshot(progress), self._best(progress)
        model = (
            self._model_at(progress, best.step)
            if best.step == progress.step and self.is_gain(progress)
            else None
        )
        self.held = best if model else self.held

        def write() -> None:
            self._checkpoints.save(snapshot)
            if model is not None:
                self.folder.write(with_provenance(model, self._task, best), best)

        self._writing = self._thread.submit(write)

    def is_gain(self, progress: Progress) -> bool:
        """Whether the run's best should replace `model/`, which may be from a step that was lost."""
        best, held, metric = self._best(progress), self.held, self._task.config.train.metric
        if held is None:
            return True
        if best.scores is None or held.scores is None:
            return best.step >= held.step
        return (best.scores[metric], -best.step) <= (held.scores[metric], -held.step)

    def mend_model_folder(self, progress: Progress) -> bool:
        """Refill a `model/` that is lost, damaged or left behind by a kill. False if that cannot be done."""
        self.wait()
        best = self._best(progress)
        if best.step < 0:
            self.held = self.folder.held() if self.folder.read() else None
            return True
        found = self.folder.read()
        self.held = self.folder.held() if found else None
        model = None
        if found and not self.held:  # It does not say what it is, so it is stale only if that can be shown.
            can_tell = best.step == progress.step and not self._checkpoints.were_damaged_after(progress.step)
            model = self._model_at(progress, best.step) if can_tell else None
            if model is None or weights_digest(model.weights) == weights_digest(found.weights):
                self.held = best
        if self.held == best or not self.is_gain(progress):
            return True
        model = model or self._model_at(progress, best.step)
        if model is None:
            return found is not None
        log.info("%s is written again, with the weights of step %d.", self.folder.name, best.step)
        self.folder.write(with_provenance(model, self._task, best), best)
        self.held = best
        return True

    def _best(self, progress: Progress) -> Held:
        """With no dev corpus, the latest. Its step is -1 while no evaluation has been made."""
        if not self._task.dev:
            return Held(progress.step, None)
        return Held(-1 if progress.best_step is None else progress.best_step, progress.best_scores)

    def _model_at(self, progress: Progress, step: int) -> StoredModel | None:
        """The best model as it is shipped. One of an earlier step needs that step's checkpoint."""
        task, variant = self._task, progress.best_variant
        if not task.dev:
            variant = Variant(start_share=task.config.finetune.interpolation[0])
        elif step == 0 and task.start_was_changed:
            return read_original(task.config)
        if step == progress.step:
            return self._finished_model(
                variant if task.config.train.average_steps else variant._replace(averaged=False)
            )
        if (checkpoint := self._checkpoints.at_step(step)) is None:
            return None
        stored = read_folder(checkpoint.folder)
        return dataclasses.replace(
            stored, weights=self._step.finished_from(stored.weights, checkpoint.arrays(), variant)
        )

    def _finished_model(self, variant: Variant = LATEST, *, without: Iterable[str] = ()) -> StoredModel:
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
        tokenizer = self._task.tokenizer
        return StoredModel(describe_model(model), weights, tokenizer, model.longest_seconds, family_of(model))

    def _snapshot(self, progress: Progress) -> Snapshot:
        task, parameters = self._task, self._task.parameters
        frozen = {name: name for name in parameters.frozen_names()}
        under_adapters = {f"unmerged/{name}": name for name in parameters.lora.adapted}
        constants: dict[str, Mapping[str, np.ndarray] | None] = {}
        for file, names in (FROZEN, frozen), (UNMERGED, under_adapters):
            if names and self._checkpoints.last_holds(file, names):
                constants[file] = None
            elif names:
                constants[file] = {
                    key: shared_value(parameters.everything[name]) for key, name in names.items()
                }
        model = self._finished_model(without=frozen)
        model = dataclasses.replace(model, provenance=provenance_of(task, progress.step))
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
