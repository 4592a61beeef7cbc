"""From a model and a corpus to a config. It writes nothing to the run folder."""

import json
import time
from collections.abc import Sequence

from asrkit._console import log, quietly
from asrkit.config import Config, load_config
from asrkit.corpora import read_corpus
from asrkit.data import prepare
from asrkit.errors import DataError
from asrkit.finetuning._advice import advise
from asrkit.finetuning._length import Costs, choose_length, rate_for
from asrkit.finetuning._survey import Survey, survey
from asrkit.pretrained import Advice
from asrkit.runtime import Runtime, graph_options, start_runtime
from asrkit.store import build_stored, read_model
from asrkit.training import Progress, Task, TrainStep, first_split, preflight, seconds_per_update

_LENGTH_KEYS = {"train.max_steps", "train.max_epochs"}


def as_overrides(advice: Sequence[Advice]) -> list[str]:
    return [f"{key}={_as_yaml(value)}" for settings, _ in advice for key, value in settings.items()]


def _as_yaml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def plan(overrides: Sequence[str], minutes: float | None) -> Config:
    """`overrides` name the model, the corpora and the run folder, and whatever else the user has settled."""
    stated = load_config(None, overrides)
    given = {override.partition("=")[0].strip() for override in overrides}
    with start_runtime(stated.devices, None, agreement={}, run_dir=stated.run_dir) as runtime:
        facts, started = _survey(stated, runtime)
        advice = advise(facts, stated, given)
        _show(advice)
        config = load_config(None, [*as_overrides(advice), *overrides])
        if given & _LENGTH_KEYS:
            return config
        timed = _time_a_trial(config, runtime, facts, minutes, started)
    _show(
        [
            Advice({key: x for key, x in each.settings.items() if key not in given}, each.reason)
            for each in timed
        ]
    )
    return load_config(None, [*as_overrides([*advice, *timed]), *overrides])


def _survey(config: Config, runtime: Runtime) -> tuple[Survey, float]:
    """The facts, and when the clock of `--minutes` began: downloading and preparing do not count."""
    cache_dir = config.data.cache_dir
    corpora = [  # All of them, so that a wrong path does not wait for a download.
        read_corpus(each.path, **each.model_dump(exclude={"path", "weight", "guard"}), cache_dir=cache_dir)
        for each in (*config.data.train, *config.data.dev)
    ]
    source = str(config.init_from)
    stored = read_model(source, trust_code=config.trust_code, **config.finetune.prompt_options)
    model = build_stored(stored, source)
    shards, *_ = [prepare(each, cache_dir=cache_dir, sample_rate=model.sample_rate) for each in corpora]
    if not shards.seconds:
        raise DataError(f"{shards.source} has no audio that can be read. `asrkit inspect` says why.")
    started = time.monotonic()
    log.info("Trying %s on a sample of %s", source, shards.source)
    gpus = runtime.replicas if runtime.target == "gpu" else 0
    with graph_options(target=runtime.target):
        return survey(config, stored.spec, model, stored.tokenizer, shards, gpus), started


def _time_a_trial(
    config: Config, runtime: Runtime, facts: Survey, minutes: float | None, started: float
) -> list[Advice]:
    log.info("Timing a few updates")
    before = time.monotonic()
    with quietly():  # The run itself says all of it again.
        task = Task(config, runtime, trial=True)
        step = TrainStep(task.parameters, runtime, config, task.total_steps())
        split = first_split(task, runtime, step, Progress())
        set_up = time.monotonic() - before
        split = preflight(task, runtime, step, split)
    update = seconds_per_update(task, step, split)
    costs = Costs(
        spent=time.monotonic() - started,
        start=2 * set_up,  # Tracing the step and the search takes about as long as all that precedes it.
        update=update,
        evaluation=facts.decoding_seconds * sum(map(len, task.dev)),
        variants=len(config.finetune.interpolation) * (2 if config.train.average_steps else 1),
    )
    updates_in_epoch = task.data.updates_in_epoch(0)
    length = choose_length(facts.situation, updates_in_epoch, costs, minutes)
    if facts.situation.needs_new_head:
        return [length]
    return [length, rate_for(config.optimizer.lr, length.settings["train.max_steps"] / updates_in_epoch)]


def _show(advice: Sequence[Advice]) -> None:
    for settings, reason in advice:
        shown = " ".join(f"{key}={x if isinstance(x, str) else _as_yaml(x)}" for key, x in settings.items())
        if shown:
            log.info("%s:\n    %s", reason[0].upper() + reason[1:], shown)
