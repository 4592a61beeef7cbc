"""The nodes of a transducer's lattice: node (t, u) has seen t frames and emitted u labels."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from asrkit.losses._inputs import Targets, within
from asrkit.losses._trellis import IMPOSSIBLE


class Moves(NamedTuple):
    """A number for each way out of each node: a blank, the next label and, in a TDT, each duration."""

    blank: tf.Tensor
    label: tf.Tensor
    durations: tuple[tf.Tensor, ...] = ()

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> "Moves":
        return tf.nest.map_structure(function, self)

    def times(self, rows: tf.Tensor) -> "Moves":
        """Scale `[B, T, U+1]` by `[B]`. Zeros stay zeros, even if a filler row's weight is 1/0."""
        return self.map(lambda x: tf.where(tf.equal(x, 0.0), 0.0, x * rows[:, None, None]))

    @classmethod
    def all(cls, value: tf.Tensor, targets: Targets) -> "Moves":
        return cls(value, value, (value,) * len(targets.durations))


def real_nodes(targets: Targets, frames: tf.Tensor) -> tf.Tensor:
    """`[B, T, U+1]`: false in the padding."""
    positions = tf.shape(targets.labels)[1] + 1
    return within(targets.frames, frames)[:, :, None] & within(targets.counts + 1, positions)[:, None]


def to_diagonals(x: tf.Tensor) -> tf.Tensor:
    """`[B, T, U+1]` to `[T+U+1, B, U+1]`, with node (t, u) at step t + u.

    The nodes of one anti-diagonal depend only on the one before, so they are computed together.
    Reading padded rows back one element shorter slides each a step further than the last.
    """
    batch, frames, positions = tf.unstack(tf.shape(x), 3)
    steps = frames + positions
    rows = tf.pad(
        tf.transpose(x, [0, 2, 1]), [[0, 0], [0, 0], [0, positions + 1]], constant_values=IMPOSSIBLE
    )
    flat = tf.reshape(rows, [batch, positions * (steps + 1)])[:, : positions * steps]
    return tf.transpose(tf.reshape(flat, [batch, positions, steps]), [2, 0, 1])


def from_diagonals(x: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    steps, batch, positions = tf.unstack(tf.shape(x), 3)
    flat = tf.reshape(tf.transpose(x, [1, 2, 0]), [batch, positions * steps])
    rows = tf.reshape(tf.pad(flat, [[0, 0], [0, positions]]), [batch, positions, steps + 1])
    return tf.transpose(rows[:, :, :frames], [0, 2, 1])
