"""What the trainer receives, and how an update is divided among devices."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from asrkit.errors import ConfigError


class Batch(NamedTuple):
    """One replica's micro-batch, as tensors. Filler rows have weight 0 and lengths 0."""

    audio: Any  # [B, S] float32, zero padded
    audio_lengths: Any  # [B] int32
    labels: Any  # [B, U] int32, zero padded; U >= 1
    label_lengths: Any  # [B] int32
    weights: Any  # [B] float32
    seeds: Any  # [B] int64 in [0, 2**31), from (seed, epoch, utterance)
    indices: Any  # [B] int64: the utterance (of a window, its first), or -1 for filler


def batch_spec() -> Batch:
    """The `tf.TensorSpec` of each field."""
    import tensorflow as tf

    return Batch(
        audio=tf.TensorSpec([None, None], tf.float32),
        audio_lengths=tf.TensorSpec([None], tf.int32),
        labels=tf.TensorSpec([None, None], tf.int32),
        label_lengths=tf.TensorSpec([None], tf.int32),
        weights=tf.TensorSpec([None], tf.float32),
        seeds=tf.TensorSpec([None], tf.int64),
        indices=tf.TensorSpec([None], tf.int64),
    )


class Shape(NamedTuple):
    """A `Batch`'s B, S and U."""

    rows: int
    samples: int
    labels: int


class Position(NamedTuple):
    """The whole state of the data: an epoch, and an update within it."""

    epoch: int = 0
    update: int = 0


@dataclasses.dataclass(frozen=True)
class Split:
    """How an update's utterances are divided. It never changes which they are.

    Attributes:
        replicas: Over all workers.
        accumulation_steps: The most micro-batches per update.
        local_replicas: The replica numbers whose audio this worker reads; by default, all.
    """

    replicas: int = 1
    accumulation_steps: int = 1
    local_replicas: range | None = None

    def __post_init__(self) -> None:
        if self.replicas < 1 or self.accumulation_steps < 1:
            raise ConfigError(f"{self}: replicas and accumulation_steps must be at least 1.")
        if not self._local or not set(self._local) <= set(range(self.replicas)):
            raise ConfigError(f"{self}: local_replicas must be some of range({self.replicas}).")

    @property
    def _local(self) -> range:
        return range(self.replicas) if self.local_replicas is None else self.local_replicas

    def _rows(self, update_rows: Any) -> Any:
        """The rows of each replica's micro-batch."""
        return -(-update_rows // (self.replicas * self.accumulation_steps))

    def _micro_batches(self, utterances: Any, update_rows: Any) -> Any:
        """How many micro-batches hold at least one of an update's utterances."""
        return -(-utterances // (self.replicas * self._rows(update_rows)))

    def _share(self, update_rows: int, micro_batch: int, replica: int) -> slice:
        """Which of an update's utterances one replica gets. They are dealt in turn, like cards."""
        size = self.replicas * self._rows(update_rows)
        return slice(micro_batch * size + replica, (micro_batch + 1) * size, self.replicas)


@dataclasses.dataclass(frozen=True)
class Update:
    """The data for one step of the optimizer.

    Attributes:
        micro_batches: For each micro-batch, a `Batch` per local replica, all of one shape.
        indices: The utterances, over all workers.
        seconds: Their audio after speed perturbation, without padding.
    """

    position: Position
    next_position: Position
    micro_batches: list[list[Batch]]
    indices: np.ndarray
    seconds: float
