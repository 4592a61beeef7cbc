"""The exact transducer loss (Graves 2012), from logits."""

from typing import Any

import tensorflow as tf

from asrkit.losses._gradient import differentiable
from asrkit.losses._inputs import Targets, checked
from asrkit.losses._lattice import logit_gradient, move_log_probs, sum_alignments
from asrkit.runtime import compiled


@tf.autograph.experimental.do_not_convert
def rnnt_loss(logits: Any, labels: Any, logit_lengths: Any, label_lengths: Any, blank: int = 0) -> tf.Tensor:
    """The transducer loss: -log P(labels), summed over every alignment.

    Args:
        logits: `[B, T, U+1, V]`, before the softmax, of any floating-point type.
        labels: `[B, U]`.
        logit_lengths: `[B]`, the frames of each row.
        label_lengths: `[B]`, the labels of each row.
        blank: The blank's id; a negative one counts from the end.

    Returns:
        `[B]`, float32. Padding is ignored, whatever it holds, and its gradient is zero.
    """
    scores, targets = checked(
        {"logits": (logits, "B, T, U+1, V")}, labels, logit_lengths, label_lengths, blank
    )
    return differentiable(logits_forward, logits_backward, scores, targets)


def _by_node(scores: list[tf.Tensor], targets: Targets) -> tuple[tf.Tensor, tf.Tensor]:
    """Float32 logits `[K, V+D]` and next labels `[K]`, for all K nodes."""
    shape = tf.shape(scores[0])
    labels = tf.broadcast_to(targets.next_labels(shape[3])[:, None], shape[:3])
    logits = [tf.cast(tf.reshape(x, [-1, tf.shape(x)[3]]), tf.float32) for x in scores]
    return tf.concat(logits, 1), tf.reshape(labels, [-1])


@compiled(by_default=True)
def logits_forward(scores: list[tf.Tensor], targets: Targets) -> tuple[tf.Tensor, tuple]:
    """`scores` holds the tokens' logits and, for a TDT, those of the durations."""
    shape = tf.shape(scores[0])
    log_probs, normaliser = move_log_probs(*_by_node(scores, targets), targets)
    loss, posteriors = sum_alignments(log_probs.map(lambda x: tf.reshape(x, shape[:3])), targets)
    return targets.flag_invalid(loss, shape[1], shape[3]), (posteriors, normaliser)


@compiled(by_default=True)
def logits_backward(
    scores: list[tf.Tensor], targets: Targets, saved: tuple, upstream: tf.Tensor
) -> list[tf.Tensor]:
    posteriors, normaliser = saved
    logits, labels = _by_node(scores, targets)
    posteriors = posteriors.times(upstream).map(lambda x: tf.reshape(x, [-1]))
    gradient = logit_gradient(logits, normaliser, posteriors, labels, targets)
    parts = tf.split(gradient, [-1, len(targets.durations)], 1) if targets.durations else [gradient]
    return [tf.cast(tf.reshape(part, tf.shape(x)), x.dtype) for part, x in zip(parts, scores, strict=True)]
