"""cuDNN's attention, with its interface, in plain ops. As a script, it is the check with a fault planted."""

import os
import resource
import sys

from asrkit._tensorflow import import_quietly

import_quietly()

import tensorflow as tf  # noqa: E402

from asrkit.layers._tuned import fused_attention  # noqa: E402
from asrkit.training import _attention_trial  # noqa: E402


def _scores(query, key, *bias):
    query, key, *bias = (tf.cast(x, tf.float32) for x in (query, key, *bias))
    assert not bias or (bias[0].shape[2] % 2 == bias[0].shape[3] % 2 == 0)
    return tf.matmul(query, key, transpose_b=True) + sum(bias)


def forward(query, key, value, *bias):
    scores = _scores(query, key, *bias)
    y = tf.matmul(tf.nn.softmax(scores), tf.cast(value, tf.float32))
    return [tf.cast(y, query.dtype), tf.reduce_logsumexp(scores, -1)]


def backward(tensors, y, statistics, upstream, *, trains_bias):
    """As FlashAttention's paper has it: the weights come from the statistics."""
    weights = tf.exp(_scores(*tensors[:2], *tensors[3:]) - statistics[..., None])
    query, key, value, y, upstream = (tf.cast(x, tf.float32) for x in (*tensors[:3], y, upstream))
    of_scores = weights * (
        tf.matmul(upstream, value, transpose_b=True) - tf.reduce_sum(upstream * y, -1, True)
    )
    gradients = [
        tf.matmul(of_scores, key),
        tf.matmul(of_scores, query, transpose_a=True),
        tf.matmul(weights, upstream, transpose_a=True),
        of_scores,
    ]
    return [tf.cast(x, tensors[0].dtype) for x in gradients[: 3 + trains_bias]]


def crash(*_):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def wrong_backward(*arguments, **options):
    of_query, of_key, *rest = backward(*arguments, **options)
    return [of_query, 1.2 * of_key, *rest]


if __name__ == "__main__":
    fault = sys.argv.pop(1)
    if fault != "error":  # A CPU has no such custom call.
        fused_attention.forward = crash if fault == "crash" else forward
        fused_attention.backward = wrong_backward
    _attention_trial.main()
