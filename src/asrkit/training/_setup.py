"""From what the user stated to a run's parts: planned anew, or as its checkpoint has them."""

import contextlib
import dataclasses
import gc
import time
from collections.abc import Callable

from asrkit._console import log, quietly
from asrkit.config import Config, Stated
from asrkit.optim import make_rule
from asrkit.plan import Facts, Plan, resolve, survey
from asrkit.pretrained import Advice
from asrkit.run import Checkpoint, Identity
from asrkit.runtime import Runtime
from asrkit.store import read_folder, weights_digest
from asrkit.training import _blueprint
from asrkit.training._corpora import Corpora, find_corpora, open_corpora, prepare_corpora
from asrkit.training._given import Given
from asrkit.training._start import check_same_start, read_start, start_options
from asrkit.training._task import Phase, Task, make_task
from asrkit.training._timing import measure_costs


def new_task(
    stated: Config,
    runtime: Runtime,
    given: Given = Given(),  # noqa: B008  It is frozen.
    *,
    phase: Phase = contextlib.nullcontext,
    trial: bool = False,
) -> Task:
    """Every worker calls this in step, and the chief's choices hold for all. See `make_task`."""
    labelled = given.objective_for(stated).needs_labels
    make_rule(stated.optimizer)  # A class of the user's that is at fault must not wait for the data.
    with phase("reading the corpora"):  # First, so that a wrong path does not wait for a download.
        opened = open_corpora(stated, labelled=labelled)
    with phase("reading the model to start from"):
        start = read_start(stated)
        digest = weights_digest(start.weights) if start else None
    with phase("preparing the data"):
        rate = given.built_model.sample_rate if given.built_model else _blueprint.sample_rate(stated, start)
        corpora = prepare_corpora(*opened, stated, rate)
    _agree_on(corpora, runtime)
    runtime.agree({"the weights of init_from": digest})

    def task_for(plan: Plan, *, trial: bool) -> Task:
        choices = [choice._asdict() for choice in plan.choices]
        identity = Identity(plan.stated, plan.config, choices, [], corpora.records, digest, given.classes)
        own_start = (
            start if start_options(identity.config) == start_options(stated) else read_start(identity.config)
        )
        return make_task(identity, corpora, own_start, runtime, given, phase=phase, trial=trial)

    with phase("choosing the settings"):
        began, facts = time.monotonic(), None
        if runtime.is_chief:
            model = given.model_to_survey()
            facts = survey(stated, corpora.train, start, runtime, labelled=labelled, given_model=model)
            del model
        plan = _chiefs_plan(stated, facts, runtime)
        if stated.train.minutes:
            plan = _chiefs_plan(
                stated, _with_costs(facts, lambda: task_for(plan, trial=True), runtime, began), runtime
            )
        gc.collect()  # The models that were tried.
    plan.show()
    return task_for(plan, trial=trial)


def _chiefs_plan(stated: Config, facts: Facts | None, runtime: Runtime) -> Plan:
    own = Stated.of(stated)
    choices = runtime.gather(resolve(own, facts).choices if facts else None)[0]
    return Plan(own, tuple(Advice(*choice) for choice in choices))


def _with_costs(
    facts: Facts | None, make: Callable[[], Task], runtime: Runtime, began: float
) -> Facts | None:
    log.info("Timing a few updates")
    with quietly():  # The run itself says all of it again.
        costs = measure_costs(
            make, runtime, facts.start.decoding_seconds if facts and facts.start else 0.0, began
        )
    return facts and dataclasses.replace(facts, costs=costs)


def resumed_task(
    stated: Config, runtime: Runtime, given: Given, checkpoint: Checkpoint, phase: Phase
) -> Task:
    """No default of a later release, and no fact of another machine, changes a run under way."""
    stored = checkpoint.identity
    identity = stored.restated(Stated.of(stated), given.classes, checkpoint.progress.step)
    config = identity.config
    if stated.train.minutes:
        log.info("The run has begun, so it keeps its length. To change that, set train.max_steps.")
    with phase("reading the model to start from"):
        start = read_folder(checkpoint.folder)
        check_same_start(stored, config)
    with phase("preparing the data"):
        rate = given.built_model.sample_rate if given.built_model else _blueprint.sample_rate(config, start)
        corpora = find_corpora(stored, config, rate, labelled=given.objective_for(config).needs_labels)
    _agree_on(corpora, runtime)
    return make_task(identity, corpora, start, runtime, given, checkpoint=checkpoint, phase=phase)


def _agree_on(corpora: Corpora, runtime: Runtime) -> None:
    runtime.agree({f"data.{name}": "; ".join(map(str, own)) for name, own in corpora.records.items()})
