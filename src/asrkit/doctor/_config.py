"""What `asrkit doctor --config` checks. It leaves the run folder alone."""

import contextlib
import dataclasses
from collections.abc import Iterator

from asrkit._console import progress
from asrkit.config import Config
from asrkit.data import Split
from asrkit.runtime import Runtime, audit, can_audit, start_runtime
from asrkit.training import Progress, Setup, Updater, early_warnings, first_split, preflight, set_up

Finding = tuple[bool, str]

_OVERFIT_UPDATES, _OVERFIT_UTTERANCES, _OVERFIT_SHARE = 300, 2, 0.3


def diagnose(config: Config, *, overfit: bool = False) -> Iterator[Finding]:
    """Whether each check passed, and what it found. A cluster's worker is checked alone."""
    with start_runtime(config.devices, None, agreement={}, run_dir=config.run_dir) as runtime:
        setup = set_up(config, runtime, lambda _: contextlib.nullcontext(), trial=True)
        data = setup.data
        yield (
            True,
            f"{len(data):,} utterances ({data.seconds / 3600:.2f} hours), {len(data.skipped):,} left out",
        )
        for warning in early_warnings(config, setup):
            yield True, f"warning: {warning}"
        yield from _audit(config, runtime, setup)
        updater = Updater(setup.model, setup.parameters, runtime, config)
        split = preflight(config, runtime, updater, data, first_split(config, runtime, setup, Progress()))
        yield (
            True,
            f"the worst batches fit on {runtime.describe()} in {split.accumulation_steps} micro-batch(es)",
        )
        if overfit:
            yield _overfit(config, runtime, setup)


def _audit(config: Config, runtime: Runtime, setup: Setup) -> Iterator[Finding]:
    if not can_audit():
        yield True, "warning: this build of TensorFlow lists no GPU kernels, so placement was not audited"
        return
    updater = Updater(setup.model, setup.parameters, dataclasses.replace(runtime, target="gpu"), config)
    findings = audit(updater.accumulate_graph(True)) + audit(updater.apply_graph(True))
    for text in dict.fromkeys(map(str, findings)):
        yield False, text
    if not findings:
        yield True, "every op of the update has a GPU kernel"


def _overfit(config: Config, runtime: Runtime, setup: Setup) -> Finding:
    """Train on a few utterances, with the config's peak rate, until most of their loss is gone."""
    schedule = {"schedule": "constant", "warmup_steps": 10}
    optimizer = config.optimizer.model_copy(update=schedule)
    updater = Updater(
        setup.model, setup.parameters, runtime, config.model_copy(update={"optimizer": optimizer})
    )
    rows = max(shape.rows for shape in setup.data.shapes())
    split = Split(runtime.replicas, max(rows // _OVERFIT_UTTERANCES, 1))
    with contextlib.closing(setup.data.updates(split)) as updates:
        batches = next(updates).micro_batches[:1]
    losses = []
    with progress("Learning one batch", _OVERFIT_UPDATES) as advance:
        for step in range(_OVERFIT_UPDATES):
            outcome = updater.update(batches, step)
            if not outcome.applied:
                return (
                    False,
                    f"update {step + 1} on one batch, at optimizer.lr={optimizer.lr:g}, is not finite",
                )
            losses.append(outcome.metrics["loss"])
            evidence = f"its loss went from {losses[0]:.3f} to {losses[-1]:.3f} in {step + 1} updates"
            if losses[-1] <= _OVERFIT_SHARE * losses[0]:
                return True, f"the model learns one batch: {evidence}"
            advance(1)
    return False, f"the model does not learn one batch: {evidence}, at optimizer.lr={optimizer.lr:g}"
