"""The CTC loss (Graves et al. 2006)."""

from typing import Any

import tensorflow as tf

from asrkit.losses._gradient import differentiable
from asrkit.losses._inputs import Targets, checked
from asrkit.losses._trellis import IMPOSSIBLE, shift, sum_paths
from asrkit.runtime import compiled


@tf.autograph.experimental.do_not_convert
def ctc_loss(logits: Any, labels: Any, logit_lengths: Any, label_lengths: Any, blank: int = 0) -> tf.Tensor:
    """The CTC loss: -log P(labels), summed over every alignment.

    Args:
        logits: `[B, T, V]`, before the softmax, of any floating-point type.
        labels: `[B, U]`.
        logit_lengths: `[B]`, the frames of each row.
        label_lengths: `[B]`, the labels of each row.
        blank: The blank's id; a negative one counts from the end.

    Returns:
        `[B]`, float32. Padding is ignored, whatever it holds, and its gradient is zero. A row needs a
        frame for each label and another for each repeat; with fewer it gets +inf and a zero gradient.
    """
    scores, targets = checked({"logits": (logits, "B, T, V")}, labels, logit_lengths, label_lengths, blank)
    return differentiable(_ctc_forward, _ctc_backward, scores, targets)


@compiled(by_default=True)
def _ctc_forward(scores: list[tf.Tensor], targets: Targets) -> tuple[tf.Tensor, tuple]:
    logits = tf.cast(scores[0], tf.float32)
    batch, frames, vocabulary = tf.unstack(tf.shape(logits), 3)

    # State 2u is the blank before label u, and state 2u + 1 is that label.
    labels = targets.next_labels(vocabulary)
    states = 2 * tf.shape(labels)[1]
    tokens = tf.reshape(tf.stack([tf.fill(tf.shape(labels), targets.blank), labels], 2), [batch, states])
    state, last = tf.range(states), 2 * targets.counts[:, None]

    normaliser = tf.reduce_logsumexp(logits, axis=2, keepdims=True)
    emit = tf.transpose(tf.gather(logits, tokens, axis=2, batch_dims=1) - normaliser, [1, 0, 2])
    real = (tf.range(frames)[:, None] < targets.frames)[:, :, None]
    emit = tf.where(real & (state <= last), emit, IMPOSSIBLE)
    stay = tf.where(real, emit, 0.0)
    skip = tf.where(tf.equal(tokens, shift(tokens, -2, 0)), IMPOSSIBLE, shift(emit, -2))
    loss, shares = sum_paths([stay, shift(emit, -1), skip], tf.equal(state, last) | tf.equal(state, last - 1))

    arrivals = tf.add_n([shift(share, jump, 0.0) for jump, share in enumerate(shares)])
    posteriors = tf.transpose(tf.where(real, arrivals, 0.0), [1, 0, 2])
    return targets.flag_invalid(loss, frames, vocabulary), (posteriors, tokens, normaliser)


@compiled(by_default=True)
def _ctc_backward(scores: list[tf.Tensor], _: Targets, saved: tuple, upstream: tf.Tensor) -> tf.Tensor:
    posteriors, tokens, normaliser = saved
    logits = tf.cast(scores[0], tf.float32)
    by_blank = tf.reduce_sum(posteriors[:, :, ::2], axis=2, keepdims=True)
    by_label = posteriors[:, :, 1::2]
    one_hot = tf.one_hot(tokens, tf.shape(logits)[2])
    emitted = tf.matmul(by_label, one_hot[:, 1::2]) + by_blank * one_hot[:, :1]
    gradient = (tf.exp(logits - normaliser) - emitted) * upstream[:, None, None]
    unused = tf.equal(tf.reduce_sum(posteriors, axis=2, keepdims=True), 0.0)
    return tf.cast(tf.where(unused, 0.0, gradient), scores[0].dtype)
