"""The transducer's lattice: node (t, u) has seen t frames and emitted u labels."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from asrkit.losses._inputs import Targets, within
from asrkit.losses._trellis import IMPOSSIBLE, sum_paths


class Moves(NamedTuple):
    """A number for each of the two ways out of each node: a blank to (t+1, u), a label to (t, u+1)."""

    blank: tf.Tensor
    label: tf.Tensor

    def times(self, rows: tf.Tensor) -> "Moves":
        """Scale `[B, T, U+1]` by `[B]`. Zeros stay zeros, even if a filler row's weight is 1/0."""
        return Moves(*(tf.where(tf.equal(x, 0.0), 0.0, x * rows[:, None, None]) for x in self))


def real_nodes(targets: Targets, frames: tf.Tensor) -> tf.Tensor:
    """`[B, T, U+1]`: false in the padding."""
    positions = tf.shape(targets.labels)[1] + 1
    return within(targets.frames, frames)[:, :, None] & within(targets.counts + 1, positions)[:, None]


def sum_alignments(log_probs: Moves, targets: Targets) -> tuple[tf.Tensor, Moves]:
    """-log P `[B]`, and each move's posterior `[B, T, U+1]`, which is exactly zero in the padding."""
    frames, positions = tf.unstack(tf.shape(log_probs.blank)[1:], 2)
    real = real_nodes(targets, frames)
    position, counts = tf.range(positions), targets.counts[:, None]
    blank = tf.where(real, log_probs.blank, IMPOSSIBLE)
    label = tf.where(real & (position < counts)[:, None], log_probs.label, IMPOSSIBLE)
    to_steps: Callable[[tf.Tensor], tf.Tensor]
    if targets.monotonic:  # Each move takes a frame, so the steps are the frames themselves.
        to_steps = from_steps = functools.partial(tf.transpose, perm=[1, 0, 2])
        steps, moves = frames, targets.frames
    else:
        to_steps, from_steps = _to_diagonals, functools.partial(_from_diagonals, frames=frames)
        steps, moves = frames + positions, targets.frames + targets.counts

    # A row that has finished waits in its last node, for free, until the longest has.
    last = tf.equal(position, counts)
    finished = tf.range(steps)[:, None] >= moves
    blank = tf.where(finished[:, :, None] & last, 0.0, to_steps(blank))

    loss, shares = sum_paths([blank, to_steps(label)], last)
    return loss, Moves(*(tf.where(real, from_steps(share), 0.0) for share in shares))


def move_log_probs(logits: tf.Tensor, labels: tf.Tensor, blank: tf.Tensor) -> tuple[Moves, tf.Tensor]:
    """From float32 logits `[K, V]` and next labels `[K]`: log-probabilities and normalisers, `[K]` each."""
    normaliser = tf.reduce_logsumexp(logits, axis=1)
    picked = tf.gather(logits, blank, axis=1), tf.gather(logits, labels, axis=1, batch_dims=1)
    return Moves(*(logit - normaliser for logit in picked)), normaliser


def logit_gradient(
    logits: tf.Tensor, normaliser: tf.Tensor, posteriors: Moves, labels: tf.Tensor, blank: tf.Tensor
) -> tf.Tensor:
    """The loss's gradient `[K, V]`; the other shapes are those of `move_log_probs`."""
    by_blank, by_label = posteriors.blank[:, None], posteriors.label[:, None]
    visits, token = by_blank + by_label, tf.range(tf.shape(logits)[1])
    expected = tf.where(tf.equal(visits, 0.0), 0.0, visits * tf.exp(logits - normaliser[:, None]))
    return (
        expected
        - tf.where(tf.equal(token, blank), by_blank, 0.0)
        - tf.where(tf.equal(token, labels[:, None]), by_label, 0.0)
    )


def _to_diagonals(x: tf.Tensor) -> tf.Tensor:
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


def _from_diagonals(x: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    steps, batch, positions = tf.unstack(tf.shape(x), 3)
    flat = tf.reshape(tf.transpose(x, [1, 2, 0]), [batch, positions * steps])
    rows = tf.reshape(tf.pad(flat, [[0, 0], [0, positions]]), [batch, positions, steps + 1])
    return tf.transpose(rows[:, :, :frames], [0, 2, 1])
