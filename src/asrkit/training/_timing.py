"""How long an update takes on this machine."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Callable

from asrkit.data import Split
from asrkit.plan import Costs
from asrkit.run import Progress
from asrkit.runtime import Runtime
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._preflight import first_split, preflight
from asrkit.training._step import TrainStep
from asrkit.training._task import Task

TIMED_UPDATES = 3
_TIMED_UTTERANCES = 4
_BEAM_COST, _FORWARD_SHARE = 1.4, 1 / 3  # Of a greedy search, and of an update.


def measure_costs(make: Callable[[], Task], runtime: Runtime, decoding_seconds: float, began: float) -> Costs:
    """Set a run up on trial, and time it. `decoding_seconds` is for one utterance."""
    before = time.monotonic()
    task = make()
    front = FrozenFront(task, runtime) if task.config.finetune.cache_frozen else None
    step = TrainStep(task.parameters, runtime, task.config, task.total_steps(), front)
    split = first_split(task, runtime, step, Progress())
    set_up = time.monotonic() - before
    update = seconds_per_update(task, step, preflight(task, runtime, step, split))
    dev_seconds = sum(shards.seconds for shards in task.dev.corpora.values())
    once = _seconds_for_front(task, front, dev_seconds) if front else 0.0
    dev_updates = dev_seconds / task.config.train.batch_seconds
    is_quick = front and next(iter(task.model.heads), None) == "ctc"  # Only the top runs, and no decoder.
    if (task.config.finetune.beam or 1) > 1:
        decoding_seconds *= _BEAM_COST
    dev_loss = update * dev_updates * _FORWARD_SHARE
    task.parameters.unmark_trainable()
    return Costs(
        spent=time.monotonic() - began,
        once=once,
        start=2 * set_up,  # Tracing the step and the search takes about as long as all that precedes it.
        update=update,
        evaluation=update * dev_updates if is_quick else decoding_seconds * len(task.dev) + dev_loss,
        updates_in_epoch=task.data.updates_in_epoch(0),
    )


def _seconds_for_front(task: Task, front: FrozenFront, dev_seconds: float) -> float:
    """To hear the speech at each speed, and dev four times: three stand for tuning a language model."""
    waveforms = list(task.data.sample_audio(_TIMED_UTTERANCES))
    front.compute(waveforms)  # It compiles for their lengths.
    started = time.perf_counter()
    front.compute(waveforms)
    rate = (time.perf_counter() - started) / (sum(map(len, waveforms)) / task.data.sample_rate)
    return rate * (task.data.seconds * len(task.config.augment.speeds) + 4 * dev_seconds)


def seconds_per_update(task: Task, step: TrainStep, split: Split) -> float:
    """The mean over a run, from a few updates that change nothing."""
    data = task.data
    with contextlib.closing(data.updates(split)) as updates:
        micro_batches = next(updates).micro_batches
    last, seconds = step.last_clock, []
    for _ in range(1 + TIMED_UPDATES):
        started = time.perf_counter()
        step.rehearse(step.accumulate(micro_batches, last))
        seconds.append(time.perf_counter() - started)
    timed = statistics.median(seconds[1:])  # The first one compiles.

    # Updates differ in shape, so time is taken to go with the audio that is fed in, padding included.
    fed = sum(math.prod(batch.audio.shape) for batch in itertools.chain(*micro_batches)) / data.sample_rate
    mean_fed = data.seconds / data.updates_in_epoch(0) / (1 - data.padding_share(split))
    return timed * mean_fed / fed
