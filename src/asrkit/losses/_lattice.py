"""The transducer's loss over its lattice, in which a blank leads to (t+1, u) and a label to (t, u+1)."""

import functools
from collections.abc import Callable

import tensorflow as tf

from asrkit.losses._inputs import Targets
from asrkit.losses._nodes import Moves, from_diagonals, real_nodes, to_diagonals
from asrkit.losses._tdt_lattice import sum_tdt_alignments
from asrkit.losses._trellis import IMPOSSIBLE, sum_paths


def sum_alignments(log_probs: Moves, targets: Targets) -> tuple[tf.Tensor, Moves]:
    """-log P `[B]`, and each move's posterior `[B, T, U+1]`, which is exactly zero in the padding."""
    if targets.durations:
        return sum_tdt_alignments(log_probs, targets)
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
        to_steps, from_steps = to_diagonals, functools.partial(from_diagonals, frames=frames)
        steps, moves = frames + positions, targets.frames + targets.counts

    # A row that has finished waits in its last node, for free, until the longest has.
    last = tf.equal(position, counts)
    finished = tf.range(steps)[:, None] >= moves
    blank = tf.where(finished[:, :, None] & last, 0.0, to_steps(blank))

    loss, shares = sum_paths([blank, to_steps(label)], last)
    return loss, Moves(*(tf.where(real, from_steps(share), 0.0) for share in shares))


def move_log_probs(logits: tf.Tensor, labels: tf.Tensor, targets: Targets) -> tuple[Moves, tf.Tensor]:
    """From float32 logits `[K, V+D]` and next labels `[K]`: log-probabilities and normalisers, `[K]` each."""
    durations: tuple[tf.Tensor, ...] = ()
    if count := len(targets.durations):
        logits, duration_logits = tf.split(logits, [-1, count], 1)
        durations = tuple(tf.unstack(tf.nn.log_softmax(duration_logits), count, 1))
    normaliser = tf.reduce_logsumexp(logits, axis=1)
    offset = normaliser + targets.sigma if targets.sigma else normaliser
    blank, label = tf.gather(logits, targets.blank, axis=1), tf.gather(logits, labels, axis=1, batch_dims=1)
    return Moves(blank - offset, label - offset, durations), normaliser


def logit_gradient(
    logits: tf.Tensor, normaliser: tf.Tensor, posteriors: Moves, labels: tf.Tensor, targets: Targets
) -> tf.Tensor:
    """The loss's gradient `[K, V+D]`; the other shapes are those of `move_log_probs`."""
    if count := len(targets.durations):
        logits, duration_logits = tf.split(logits, [-1, count], 1)
    by_blank, by_label = posteriors.blank[:, None], posteriors.label[:, None]
    visits, token = by_blank + by_label, tf.range(tf.shape(logits)[1])
    unvisited = tf.equal(visits, 0.0)
    of_tokens = (
        tf.where(unvisited, 0.0, visits * tf.exp(logits - normaliser[:, None]))
        - tf.where(tf.equal(token, targets.blank), by_blank, 0.0)
        - tf.where(tf.equal(token, labels[:, None]), by_label, 0.0)
    )
    if not count:
        return of_tokens
    expected = tf.where(unvisited, 0.0, visits * tf.nn.softmax(duration_logits))
    return tf.concat([of_tokens, expected - tf.stack(posteriors.durations, 1)], 1)
