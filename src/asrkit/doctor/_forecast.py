"""How long a run will take on this machine, and how much memory and disk."""

import datetime
import math
import os
import shutil
from collections.abc import Iterator

from asrkit.data import Split
from asrkit.doctor._machine import Check
from asrkit.runtime import Runtime, gigabytes
from asrkit.training import TIMED_UPDATES, Task, TrainStep, peak_memory, seconds_per_update


def forecast(task: Task, runtime: Runtime, step: TrainStep, split: Split) -> Iterator[Check]:
    """Call it after the worst batches have been tried, so that the peak of memory is theirs."""
    data, total = task.data, step.rate.total_steps
    per_epoch = data.updates_in_epoch(0)
    yield Check("ok", "forecast", f"{total:,} updates are {total / per_epoch:,.1f} epochs of {per_epoch:,}")

    shapes, seconds = len(data.shapes(split)), seconds_per_update(task, step, split)
    yield Check(
        "ok",
        "forecast",
        f"about {datetime.timedelta(seconds=round(seconds * total))} at {seconds:.2f} s an update, from "
        f"{TIMED_UPDATES} timed here; evaluating, and compiling {shapes} shape(s), come on top",
    )
    yield Check("ok", "forecast", f"peak memory: {_peak_memory(runtime)}")
    yield _disk(task, step)


def _peak_memory(runtime: Runtime) -> str:
    peaks = peak_memory(runtime)
    host = f"{gigabytes(peaks['peak_memory_bytes'])} on the host"
    return (
        host
        if runtime.target == "cpu"
        else f"{gigabytes(peaks['peak_gpu_memory_bytes'])} on each GPU, {host}"
    )


def _disk(task: Task, step: TrainStep) -> Check:
    config, parameters = task.config, task.parameters
    sizes = {name: 4 * math.prod(weight.shape) for name, weight in task.model.named_weights().items()}
    frozen = sum(sizes[name] for name in parameters.frozen_names())
    shared = frozen + sum(sizes[name] for name in parameters.lora.adapted)
    checkpoint = sum(sizes.values()) - frozen + sum(array.nbytes for array in step.state().values())
    # A new checkpoint, or a new model/, is whole before the old one goes.
    needed = shared + (config.train.keep_checkpoints + 1) * checkpoint + 2 * sum(sizes.values())
    folder = next(
        path for path in (config.run_dir, *config.run_dir.absolute().parents) if os.path.exists(path)
    )
    free = shutil.disk_usage(folder).free
    text = f"disk: up to {gigabytes(needed)} for checkpoints and the model, of {gigabytes(free)} free"
    if needed > free:
        return Check(
            "failed", "forecast", f"{text}. Choose another run_dir, or lower train.keep_checkpoints."
        )
    return Check("ok", "forecast", text)
