"""What `asrkit doctor --config` checks. It leaves the run folder alone."""

import contextlib
import dataclasses
from collections.abc import Iterator

from asrkit._console import progress
from asrkit.config import Config, Stated
from asrkit.data import Split
from asrkit.doctor._forecast import forecast
from asrkit.doctor._machine import Check
from asrkit.run import Checkpoints, Progress
from asrkit.runtime import Runtime, audit, can_audit, start_runtime
from asrkit.training import Task, TrainStep, early_warnings, first_split, new_task, preflight

_OVERFIT_UPDATES, _OVERFIT_UTTERANCES, _OVERFIT_SHARE = 300, 2, 0.3


def diagnose(config: Config, *, overfit: bool = False) -> Iterator[Check]:
    """Set the run up, try it, and forecast it. A cluster's worker is checked alone."""
    if checkpoint := Checkpoints(config.run_dir).peek():
        step_count, stored = checkpoint.progress.step, checkpoint.identity
        config = stored.restated(Stated.of(config), stored.python, step_count).config
        yield Check(
            "ok", "config", f"the run is at step {step_count:,}, and is checked with its own settings"
        )
    with start_runtime(config.devices, None, agreement={}, run_dir=config.run_dir) as runtime:
        task = new_task(config, runtime, trial=True)
        data, hours = task.data, task.data.seconds / 3600
        yield Check(
            "ok", "config", f"{len(data):,} utterances ({hours:.2f} hours), {len(data.skipped):,} left out"
        )
        yield from _audit(task, runtime)

        step = TrainStep(task.parameters, runtime, task.config, task.total_steps())
        for warning in early_warnings(task, runtime, step.rate):
            yield Check("warning", "config", warning)
        split = preflight(task, runtime, step, first_split(task, runtime, step, Progress()))
        fit = f"the worst batches fit on {runtime.describe()} in {split.accumulation_steps} micro-batch(es)"
        yield Check("ok", "config", fit)
        outlook = list(forecast(task, runtime, step, split))  # Before anything else takes memory.
        if overfit:
            yield _overfit(task, runtime)
        yield from outlook


def _audit(task: Task, runtime: Runtime) -> Iterator[Check]:
    if not can_audit():
        yield Check("warning", "config", "this TensorFlow lists no GPU kernels, so placement was not audited")
        return
    for_gpu = dataclasses.replace(runtime, target="gpu")
    step = TrainStep(task.parameters, for_gpu, task.config, task.total_steps())
    findings = audit(step.accumulate_graph(True)) + audit(step.apply_graph(True))
    for text in dict.fromkeys(map(str, findings)):
        yield Check("failed", "config", text)
    if not findings:
        yield Check("ok", "config", "every op of the update has a GPU kernel")


def _overfit(task: Task, runtime: Runtime) -> Check:
    """Train on a few utterances, with the config's peak rate, until most of their loss is gone."""
    schedule = {"schedule": "constant", "schedule_options": {}, "warmup_steps": 10}
    optimizer = task.config.optimizer.model_copy(update=schedule)
    config, rate = (
        task.config.model_copy(update={"optimizer": optimizer}),
        f"at optimizer.lr={optimizer.lr:g}",
    )
    step = TrainStep(task.parameters, runtime, config, _OVERFIT_UPDATES)
    rows = max(shape.rows for shape in task.data.shapes())
    split = Split(runtime.replicas, max(rows // _OVERFIT_UTTERANCES, 1))
    with contextlib.closing(task.data.updates(split)) as updates:
        batches = next(updates).micro_batches[:1]
    losses = []
    with progress("Learning one batch", _OVERFIT_UPDATES) as advance:
        for done in range(_OVERFIT_UPDATES):
            outcome = step.update(batches, done)
            if not outcome.applied:
                return Check("failed", "config", f"update {done + 1} on one batch, {rate}, is not finite")
            losses.append(outcome.metrics["loss"])
            evidence = f"its loss went from {losses[0]:.3f} to {losses[-1]:.3f} in {done + 1} updates"
            if losses[-1] <= _OVERFIT_SHARE * losses[0]:
                return Check("ok", "config", f"the model learns one batch: {evidence}")
            advance(1)
    return Check("failed", "config", f"the model does not learn one batch: {evidence}, {rate}")
