"""Meeting the worst batches before the first update, and splitting updates until they fit in memory."""

import dataclasses
import hashlib
import math
import socket
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from asrkit import __version__
from asrkit._console import log, note_progress
from asrkit.data import Batch, Split, TrainingData
from asrkit.errors import DeviceError
from asrkit.run import Progress
from asrkit.runtime import Runtime, available_host_bytes, is_out_of_memory
from asrkit.training._attention_choice import choose_attention
from asrkit.training._step import TrainStep
from asrkit.training._task import Task

# Per frame and output of a matrix, over both passes. Conformer-S holds about half of this.
_ACTIVATION_BYTES = 32
_SPARE_FACTOR = 4
_MANY_SHAPES = 5


def first_split(task: Task, runtime: Runtime, step: TrainStep, progress: Progress) -> Split:
    """The split to try first. It also settles the form of attention, on which memory depends."""
    steps = task.config.train.accumulation_steps
    if step.traced(task.parameters.is_thawed(step.last_clock.step)).has_batch_scalar:
        log.warning(
            "A layer adds a loss that is one number for a whole batch (add_loss or activity_regularizer). So "
            "that batch mates and devices cannot change it, each utterance is run alone, which is slow. "
            "Pass add_loss one value for each utterance, [B], instead."
        )
        steps = max(shape.rows for shape in task.data.shapes(Split(runtime.replicas)))
    elif steps == "auto" and progress.replicas == runtime.replicas:
        steps = progress.accumulation_steps  # The same split gives the same dropout masks.
    elif steps == "auto":
        steps = _steps_for_host(task, runtime) if runtime.target == "cpu" else 1
    batches = [(shape.rows, shape.samples) for shape in task.data.shapes(Split(runtime.replicas))]
    choose_attention(step, runtime, task.config, batches, progress)
    return Split(runtime.replicas, steps, runtime.local_replicas)


def conditions(task: Task, runtime: Runtime, step: TrainStep, split: Split) -> str:
    """A digest of all that decides whether the worst batches pass, over all workers."""
    config = task.config
    settings = config.train.model_dump(include={"xla", "recompute", "average_steps"})
    settings["fused_attention"] = sorted(step.accumulator.fused_attention)
    machines = runtime.gather([socket.gethostname(), runtime.describe(), __version__, tf.__version__])
    facts = machines, settings, config.asserts, config.finetune, task.precision, task.data.shapes(split)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def preflight(task: Task, runtime: Runtime, step: TrainStep, split: Split) -> Split:
    """`split`, or a finer one, that the worst batches survive beside the optimizer. It leaves no trace."""
    data = task.data
    while True:
        try:
            for batch in _trial_batches(task, runtime, split):
                # Twice if there is accumulation, since the sums so far take memory too.
                micro_batches = [[batch] * len(runtime.devices)] * min(split.accumulation_steps, 2)
                totals = step.accumulate(micro_batches, step.last_clock)
                note_progress()
            break
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            split = finer(split, data, error)
    step.rehearse(totals)
    return dataclasses.replace(split, accumulation_steps=max(runtime.gather(split.accumulation_steps)))


def finer(split: Split, data: TrainingData, error: Exception) -> Split:
    """After running out of memory: the same updates, in twice as many micro-batches."""
    shapes = data.shapes(split)
    if max(shape.rows for shape in shapes) == 1:
        raise DeviceError(
            f"Out of memory with one utterance per device ({shapes[0].samples / data.sample_rate:.1f} s, "
            f"{shapes[0].labels} labels). Lower data.max_seconds or data.max_target_length, or set "
            "train.recompute=true or train.precision=bfloat16."
        ) from error
    steps = 2 * split.accumulation_steps
    log.warning(
        "Out of memory: splitting each update into %d micro-batches. What is learned is the same.", steps
    )
    return dataclasses.replace(split, accumulation_steps=steps)


def _trial_batches(task: Task, runtime: Runtime, split: Split) -> list[Batch]:
    """The worst batches or, to compile one shape in place of several, a batch that is worse than them all.

    No update has its shape. So it suits a run that has many to compile anyway, and memory to spare.
    """
    data = task.data
    is_saving_memory = split.accumulation_steps > 1 or task.config.train.recompute
    if runtime.target == "cpu" and not is_saving_memory and len(data.shapes(split)) >= _MANY_SHAPES:
        covering = data.covering_batch(split)
        needed = _activation_bytes(task, runtime, [covering.audio.shape])
        if _SPARE_FACTOR * needed < available_host_bytes():
            return [covering]
    return data.worst_batches(split)


def _steps_for_host(task: Task, runtime: Runtime) -> int:
    """On a CPU the kernel kills a process that takes too much, so the split is estimated, not tried."""
    shapes = task.data.shapes(Split(runtime.replicas))
    needed = _activation_bytes(task, runtime, [(shape.rows, shape.samples) for shape in shapes])
    return min(math.ceil(2 * needed / max(available_host_bytes(), 1)), max(shape.rows for shape in shapes))


def _activation_bytes(task: Task, runtime: Runtime, shapes: Sequence[tuple[int, int]]) -> int:
    """An estimate for all of this worker's devices, on the largest of these rows and samples."""
    model, cached = task.model, task.parameters.frozen_names() if task.config.finetune.cache_frozen else ()
    weights = (weight for name, weight in model.named_weights().items() if name not in cached)
    outputs = sum(weight.shape[-1] for weight in weights if len(weight.shape) > 1)
    rows, samples = np.array(shapes).T
    frames = rows * np.asarray(model.output_lengths(samples))
    return int(frames.max()) * outputs * _ACTIVATION_BYTES * len(runtime.devices)
