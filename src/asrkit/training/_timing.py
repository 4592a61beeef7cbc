"""How long an update takes on this machine."""

import contextlib
import itertools
import math
import statistics
import time

from asrkit.data import Split
from asrkit.training._step import TrainStep
from asrkit.training._task import Task

TIMED_UPDATES = 3


def seconds_per_update(task: Task, step: TrainStep, split: Split) -> float:
    """The mean over a run, from a few updates that change nothing."""
    data = task.data
    with contextlib.closing(data.updates(split)) as updates:
        micro_batches = next(updates).micro_batches
    last, seconds = step.rate.total_steps - 1, []
    for _ in range(1 + TIMED_UPDATES):
        started = time.perf_counter()
        step.apply(step.accumulate(micro_batches, last), last, rehearse=True)
        seconds.append(time.perf_counter() - started)
    timed = statistics.median(seconds[1:])  # The first one compiles.

    # Updates differ in shape, so time is taken to go with the audio that is fed in, padding included.
    fed = sum(math.prod(batch.audio.shape) for batch in itertools.chain(*micro_batches)) / data.sample_rate
    mean_fed = data.seconds / data.updates_in_epoch(0) / (1 - data.padding_share(split))
    return timed * mean_fed / fed
