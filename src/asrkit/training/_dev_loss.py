"""The heads' loss on dev, on the scale of the training loss."""

import contextlib
import itertools
import math

import tensorflow as tf

from asrkit._console import log, note_progress, quietly
from asrkit.data import Batch, Split, TrainingData, batch_spec
from asrkit.errors import DataError
from asrkit.models import label_counts
from asrkit.runtime import Runtime, graph_options
from asrkit.training._batches import plan_batches
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._style import as_taught
from asrkit.training._task import Task

_MOST_UPDATES = 16  # Of a large dev corpus, a fixed sample shows the trend.
_FEW_UPDATES = 2  # Tracing takes longer than running so few op by op.


class DevLoss:
    """It has no augmentation and no dropout, and leaves out the guards. Every worker computes the same."""

    def __init__(self, task: Task, runtime: Runtime, front: FrozenFront | None = None) -> None:
        self._model, self._runtime, self._front = task.model, runtime, front
        self._data = _dev_batches(task)
        specs = [batch_spec(), [front.spec] if front else []]
        self._traced = tf.function(self._loss_and_targets, input_signature=specs, autograph=False)

    def _loss_and_targets(self, batch: Batch, kept: list[tf.Tensor]) -> tf.Tensor:
        skipping = self._front.standing_in(*kept) if self._front else contextlib.nullcontext()
        # Compiling each of its shapes would take longer than it saves.
        with graph_options(xla=False, target=self._runtime.target), skipping:
            losses = self._model(batch, training=False)["loss"]
        return tf.stack([tf.reduce_sum(losses), tf.reduce_sum(label_counts(batch) * batch.weights)])

    def __call__(self, split: Split) -> float | None:
        """`split` is the run's, whose batches are known to fit in memory. None if there is no finite loss."""
        if self._data is None:
            return None
        count = min(self._data.updates_in_epoch(0), _MOST_UPDATES)
        sums = tf.zeros([2])
        compute = self._traced if count > _FEW_UPDATES else self._loss_and_targets
        reading = self._data.updates(Split(1, split.replicas * split.accumulation_steps))
        with contextlib.closing(reading) as updates, tf.device(self._runtime.devices[0]):
            for update in itertools.islice(updates, count):
                for (batch,) in update.micro_batches:
                    sums += compute(batch, [self._front(batch)] if self._front else [])
                note_progress()
        loss, targets = sums.numpy().tolist()
        return loss / targets if math.isfinite(loss) else None


def _dev_batches(task: Task) -> TrainingData | None:
    unaugmented = {"speed_factors": (1.0,), "noise": None, "reverb": None, "seed": 0}
    plain = {**unaugmented, "corpus_weights": None, "screen": False, "max_skipped_share": 1.0}
    try:
        with quietly():  # What training would leave out is still decoded and scored.
            corpora = as_taught(task.dev.scored, task.config)
            return plan_batches(corpora, task.config, task.model, task.tokenizer, **plain)
    except DataError as error:
        log.warning("There will be no dev_loss, since the model could not be trained on dev. %s", error)
        return None
