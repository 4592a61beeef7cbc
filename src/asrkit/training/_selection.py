"""Choosing what to ship: each variant of the weights is scored on dev, and the guards have a veto."""

import dataclasses
from collections.abc import Callable

from asrkit.errors import RunError
from asrkit.runtime import Runtime
from asrkit.training._progress import LATEST, Progress, Variant
from asrkit.training._step import TrainStep
from asrkit.training._task import Task
from asrkit.training._transfer import load_start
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
    def __init__(self, task: Task, step: TrainStep, runtime: Runtime, progress: Progress) -> None:
        self._task, self._step, self._runtime, self._progress = task, step, runtime, progress
        self._metric = task.config.train.metric
        self.validator = Validator(task.model, task.tokenizer, task.dev_by_name, runtime, task.guards)
        if progress.step and task.guards.keys() - progress.initial_by_corpus.keys():
            raise RunError(
                f"{task.config.run_dir} did not record how init_from scored on each dev corpus, so a "
                "guard has nothing to compare with. Drop it, or choose a new run_dir."
            )

    def choose(self, between: Callable[[], object]) -> Choice:
        """Every worker calls this in step. `between` is called now and then, and may raise."""
        if not self._progress.step and self._task.config.init_from:
            return self._score_the_start(between)
        settings = self._task.config
        results: dict[Variant, DevResult] = {}
        metrics: dict[str, float] = {}
        for averaged in [False, True] if settings.train.average_steps else [False]:
            for number, share in enumerate(settings.finetune.interpolation):
                with self._step.finished_weights(Variant(averaged, share)):
                    results[Variant(averaged, share)] = result = self.validator(between)
                suffix = ("_averaged" if averaged else "") + (f"_interpolated_{share:g}" if number else "")
                metrics |= result.metrics(suffix)

        def rank(variant: Variant) -> tuple[bool, float]:
            return bool(self._objections(results[variant])), results[variant].scores[self._metric]

        best = min(results, key=rank)
        return Choice(best, results[best], self._objections(results[best]), metrics)

    def _score_the_start(self, between: Callable[[], object]) -> Choice:
        task = self._task
        result = (task.start_was_changed and self._score_init_from(between)) or self.validator(between)
        # "Before" is `init_from` itself, though the run may have given it a new head.
        before = None if task.is_loaded_whole else self._score_init_from(between)
        return Choice(LATEST, result, [], result.metrics(), before or result)

    def _score_init_from(self, between: Callable[[], object]) -> DevResult | None:
        """None if it cannot decode."""
        task = self._task
        model, tokenizer = load_start(task.config)
        if not any(head.decodes for head in model.heads.values()):
            return None
        return Validator(model, tokenizer, task.dev_by_name, self._runtime, task.guards)(between)

    def _objections(self, result: DevResult) -> list[str]:
        objections = []
        for name, allowed in self._task.guards.items():
            before = self._progress.initial_by_corpus[name][self._metric]
            now = result.by_corpus[name][self._metric]
            if now > before + allowed:
                objections.append(
                    f"{self._metric.upper()} on the guard {name} went from {before:.2%} to {now:.2%}, "
                    f"which is more than {100 * allowed:g} points up"
                )
        return objections
