"""Choosing what to ship: each variant of the weights is scored on dev, and the guards have a veto."""

import dataclasses
from collections.abc import Callable

from asrkit.adapt import broken_guards
from asrkit.data import Split
from asrkit.errors import RunError
from asrkit.models import head_names
from asrkit.pretrained import backend_path
from asrkit.run import LATEST, Progress, Variant
from asrkit.runtime import Runtime
from asrkit.store import build_stored
from asrkit.training._dev_loss import DevLoss
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._start import read_original
from asrkit.training._step import TrainStep
from asrkit.training._task import Task
from asrkit.training._validation import DevResult, Validator


@dataclasses.dataclass(frozen=True)
class Choice:
    """The best variant at one step.

    Attributes:
        objections: A sentence for each guard that it breaks. If there are any, every variant breaks one.
        metrics: Those of every variant.
        before: At step 0, the result of `init_from`.
    """

    variant: Variant
    result: DevResult
    objections: list[str]
    metrics: dict[str, float]
    before: DevResult | None = None


class Selector:
    def __init__(
        self, task: Task, step: TrainStep, runtime: Runtime, progress: Progress, front: FrozenFront | None
    ) -> None:
        self._task, self._step, self._runtime, self._progress = task, step, runtime, progress
        self._metric = task.config.train.metric
        # A GPU hears dev in no time, and a family's own back end may encode in its own way.
        is_plain = not any(map(backend_path, task.model.heads.values()))
        front = front if runtime.target == "cpu" and is_plain else None
        self.validator = Validator(
            task.model, task.tokenizer, task.dev, runtime, front.encode if front else None
        )
        self._loss = DevLoss(task, runtime, front)
        if progress.step and task.dev.guards.keys() - progress.initial_by_corpus.keys():
            raise RunError(
                f"{task.config.run_dir} did not record how init_from scored on each dev corpus, so a "
                "guard has nothing to compare with. Drop it, or choose a new run_dir."
            )

    def choose(self, split: Split, between: Callable[[], object]) -> Choice:
        """Every worker calls this in step. `between` is called now and then, and may raise."""
        if not self._progress.step and self._task.config.init_from:
            return self._score_the_start(split, between)
        settings = self._task.config
        results: dict[Variant, DevResult] = {}
        metrics: dict[str, float] = {}
        for averaged in [False, True] if settings.train.average_steps else [False]:
            for number, share in enumerate(settings.finetune.interpolation):
                with self._step.finished_weights(Variant(averaged, share)):
                    results[Variant(averaged, share)] = result = self.validator(between)
                    metrics = metrics or self._loss_metric(split)
                suffix = ("_averaged" if averaged else "") + (f"_interpolated_{share:g}" if number else "")
                metrics |= result.metrics(suffix)

        def rank(variant: Variant) -> tuple[bool, float]:
            return bool(self._objections(results[variant])), results[variant].scores[self._metric]

        best = min(results, key=rank)
        return Choice(best, results[best], self._objections(results[best]), metrics)

    def _score_the_start(self, split: Split, between: Callable[[], object]) -> Choice:
        task = self._task
        result = (task.start_was_changed and self._score_init_from(between)) or self.validator(between)
        # "Before" is `init_from` itself, though the run may have given it a new head.
        before = None if task.is_loaded_whole else self._score_init_from(between)
        if before is None and (task.is_loaded_whole or task.dev.guards):  # A new head's noise is no "before".
            before = result
        return Choice(LATEST, result, [], self._loss_metric(split) | result.metrics(), before)

    def _loss_metric(self, split: Split) -> dict[str, float]:
        loss = self._loss(split)
        return {} if loss is None else {"dev_loss": loss}

    def _score_init_from(self, between: Callable[[], object]) -> DevResult | None:
        """None if it cannot decode."""
        task = self._task
        original = read_original(task.config, beam=task.config.finetune.beam)
        if not head_names(original.spec):
            return None
        model, tokenizer = build_stored(original, task.config.init_from), original.tokenizer
        if not any(head.decodes for head in model.heads.values()):
            return None
        return Validator(model, tokenizer, task.dev, self._runtime)(between)

    def _objections(self, result: DevResult) -> list[str]:
        before = self._progress.initial_by_corpus
        return broken_guards(self._task.dev.guards, before, result.by_corpus, self._metric)
