"""w2v-BERT's Conformer block: Shaw's relative positions, and a convolution that looks only back."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from asrkit.layers import (
    Module,
    Params,
    attend,
    dense,
    depthwise_convolve,
    dropout,
    feed_forward,
    fold,
    layer_norm,
    relative_offsets,
    relative_scores,
    split_heads,
    swish,
)


class Context(NamedTuple):
    frame_mask: tf.Tensor  # [B, T], true for the frames that others may read.
    seed: tf.Tensor | None


def w2v_bert_block(
    p: Params, x: tf.Tensor, context: Context, *, heads: int, left: int, rate: float
) -> tf.Tensor:
    """`[B, T, D]` to the same."""
    frame_mask, seed = context

    def half_step(p: Params, x: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        return 0.5 * feed_forward(p, layer_norm(p["norm"], x), seed, activation="swish", rate=rate)

    x += half_step(p["feed_forward_0"], x, fold(seed, 0))
    x += dropout(_self_attention(p["attention"], x, frame_mask, heads, left), rate, fold(seed, 1))
    x += dropout(_convolution(p["convolution"], x, frame_mask), rate, fold(seed, 2))
    x += half_step(p["feed_forward_1"], x, fold(seed, 3))
    return layer_norm(p["norm"], x)


def _self_attention(p: Params, x: tf.Tensor, frame_mask: tf.Tensor, heads: int, left: int) -> tf.Tensor:
    """All heads share a table of distances (Shaw et al. 2018), from `left` frames back to a few ahead."""
    parts = tf.split(dense(p["input"], layer_norm(p["norm"], x)), 3, -1)
    query, key, value = (split_heads(part, heads) for part in parts)
    frames, table = tf.shape(x)[1], tf.cast(p["distances"], x.dtype)
    rows = tf.clip_by_value(left - relative_offsets(frames, frames), 0, table.shape[0] - 1)
    is_row = tf.cast(tf.expand_dims(rows, 1) == tf.range(table.shape[0]), x.dtype)  # Its gradient is dense.
    positions = tf.tile(tf.expand_dims(tf.matmul(is_row, table), 0), [heads, 1, 1])
    mask = tf.reshape(frame_mask, [-1, 1, 1, frames])
    return dense(p["output"], attend(query, key, value, mask, relative_scores(query, positions, frames)))


def _convolution(p: Params, x: tf.Tensor, frame_mask: tf.Tensor) -> tf.Tensor:
    signal, gate = tf.split(dense(p["input"], layer_norm(p["norm"], x)), 2, -1)
    x = signal * tf.sigmoid(gate) * tf.cast(tf.expand_dims(frame_mask, 2), x.dtype)
    x = tf.pad(x, [[0, 0], [p["depthwise"]["kernel"].shape[0] - 1, 0], [0, 0]])
    return dense(p["output"], swish(layer_norm(p["depthwise_norm"], depthwise_convolve(p["depthwise"], x))))


class W2VBertBlock(Module):
    """Its arguments mean what they do in `W2VBertEncoder`."""

    _multiplies_by_dense = True

    def __init__(
        self,
        *,
        heads: int,
        feed_forward_dim: int,
        kernel_size: int,
        left_distance: int,
        right_distance: int,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.feed_forward_dim, self.kernel_size = heads, feed_forward_dim, kernel_size
        self.left_distance, self.right_distance, self.dropout = left_distance, right_distance, dropout

    def build(self, input_shape: Any) -> None:
        dim = input_shape[-1]
        for name in ("feed_forward_0", "feed_forward_1"):
            self.add_norm(f"{name}/norm", dim)
            self.add_dense(f"{name}/expand", dim, self.feed_forward_dim)
            self.add_dense(f"{name}/contract", self.feed_forward_dim, dim)
        self.add_norm("attention/norm", dim)
        self.add_dense("attention/input", dim, 3 * dim)
        distances = self.left_distance + 1 + self.right_distance
        self.add_embedding("attention/distances", distances, dim // self.heads, scale=0.02)
        self.add_dense("attention/output", dim, dim)
        self.add_norm("convolution/norm", dim)
        self.add_dense("convolution/input", dim, 2 * dim, bias=False)
        taps = keras.initializers.LecunUniform()
        self.add_param("convolution/depthwise/kernel", (self.kernel_size, dim), taps)
        self.add_norm("convolution/depthwise_norm", dim)
        self.add_dense("convolution/output", dim, dim, bias=False)
        self.add_norm("norm", dim)

    def transform(self, x: tf.Tensor, frame_mask: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        constants = {"heads": self.heads, "left": self.left_distance, "rate": self.dropout}
        return self.run(w2v_bert_block, x, Context(frame_mask, seed), training=seed is not None, **constants)
