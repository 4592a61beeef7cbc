"""Conformer blocks in inference, with their matrix products on a batch's real frames alone."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from asrkit.layers._conformer import (
    ConformerBlock,
    ConformerContext,
    feed_forward_module,
    gated_convolution,
    relative_attention,
)
from asrkit.layers._functional import dense, layer_norm
from asrkit.layers._module import Params


def packed_outputs(
    blocks: Sequence[ConformerBlock], x: tf.Tensor, context: ConformerContext
) -> Iterator[tf.Tensor]:
    """What each block's `transform` gives in turn for `[B, T, D]`, with zeros as padding."""
    real = tf.where(context.frame_mask)
    is_real = tf.cast(tf.reshape(context.frame_mask, [-1]), tf.int32)
    # Each frame's row in the packed matrix. The padding takes a row of zeros, put before the others.
    rows = tf.reshape(tf.cumsum(is_real) * is_real, tf.shape(context.frame_mask))

    def pack(padded: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(padded, real)

    def unpack(packed: tf.Tensor) -> tf.Tensor:
        return tf.gather(tf.pad(packed, [[1, 0], [0, 0]]), rows)

    def across_time(mix: Callable[..., tf.Tensor], p: Params, x: tf.Tensor, setting: Any) -> tf.Tensor:
        padded = unpack(dense(p["input"], layer_norm(p["norm"], x)))
        return dense(p["output"], pack(mix(p, padded, context, setting)))

    x = pack(x)
    for block in blocks:
        p = block.params()
        x += 0.5 * feed_forward_module(p["feed_forward_0"], x, seed=None, rate=0.0)
        x += across_time(relative_attention, p["attention"], x, block.heads)
        x += across_time(gated_convolution, p["convolution"], x, block.causal)
        x += 0.5 * feed_forward_module(p["feed_forward_1"], x, seed=None, rate=0.0)
        x = layer_norm(p["norm"], x)
        yield unpack(x)
