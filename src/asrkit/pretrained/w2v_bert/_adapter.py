"""SeamlessM4T's adapter. Most fine-tuned w2v-BERTs end in one that halves the frame rate."""

from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.layers import (
    Module,
    Params,
    attend,
    convolve,
    dense,
    dropout,
    feed_forward,
    fold,
    layer_norm,
    split_heads,
    zero_padding,
)


class Context(NamedTuple):
    lengths: tf.Tensor  # [B], of the input.
    frame_mask: tf.Tensor  # [B, T'], true for the output frames that may be attended to.
    seed: tf.Tensor | None


def adapter_projection(p: Params, x: tf.Tensor, seed: tf.Tensor | None, *, rate: float) -> tf.Tensor:
    """`[B, T, D]` to the adapter's width."""
    # Convolutions average out what a frame loses, but not what the whole utterance does.
    channels = dropout(tf.ones([tf.shape(x)[0], 1, x.shape[2]], x.dtype), rate, fold(seed, 0))
    return layer_norm(p["norm"], dense(p, dropout(x, rate, fold(seed, 1)) * channels))


def adapter_layer(
    p: Params, x: tf.Tensor, context: Context, *, heads: int, stride: int, rate: float
) -> tf.Tensor:
    """`[B, T, D]` to `[B, ⌈T / stride⌉, D]`: a Transformer block whose paths begin with a convolution."""
    lengths, frame_mask, seed = context

    def pooled(p: Params) -> tf.Tensor:
        normal, reach = zero_padding(layer_norm(p["norm"], x), lengths), p["pool"]["kernel"].shape[0] // 2
        signal, gate = tf.split(convolve(p["pool"], normal, stride=stride, padding=(reach, reach)), 2, -1)
        return signal * tf.sigmoid(gate)

    y = pooled(p["residual"])
    if attention := p.get("attention"):
        parts = tf.split(dense(attention["input"], pooled(attention)), 3, -1)
        query, key, value = (split_heads(part, heads) for part in parts)
        mask = tf.reshape(frame_mask, [-1, 1, 1, tf.shape(y)[1]])
        y += dropout(dense(attention["output"], attend(query, key, value, mask)), rate, fold(seed, 0))
    p = p["feed_forward"]
    return y + feed_forward(p, layer_norm(p["norm"], y), fold(seed, 1), activation="relu", rate=rate)


def inner_frames(lengths: tf.Tensor, size: tf.Tensor, edge: int) -> tf.Tensor:
    """`[B, size]`, true but for `edge` frames at each end of a row. A short row keeps one frame."""
    times, ends = tf.range(size), tf.expand_dims(lengths, 1)
    first = tf.clip_by_value(ends - 1, 0, edge)
    return (times >= first) & (times <= tf.maximum(ends - 1 - edge, first))


def repeat_at_edges(x: tf.Tensor, inner: tf.Tensor) -> tf.Tensor:
    """Give each frame of `[B, T, D]` that is not `inner` the value of the nearest one that is."""
    inside = tf.expand_dims(inner, 2)
    ones = tf.cast(inside, tf.float32)
    so_far, count = tf.cumsum(ones, 1), tf.reduce_sum(ones, 1, keepdims=True)
    first, last = (
        tf.reduce_sum(tf.where(inside & (so_far == place), x, tf.zeros((), x.dtype)), 1, keepdims=True)
        for place in (1.0, count)
    )
    return tf.where(inside, x, tf.where(so_far > 0, last, first))


class AdapterProjection(Module):
    def __init__(self, *, dim: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim, self.dropout = dim, dropout

    def build(self, input_shape: Any) -> None:
        self.add_param("kernel", (input_shape[-1], self.dim), "glorot_uniform")
        self.add_param("bias", (self.dim,), "zeros")
        self.add_norm("norm", self.dim)

    def transform(self, x: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        return self.run(adapter_projection, x, seed, training=seed is not None, rate=self.dropout)


class AdapterLayer(Module):
    """Its arguments mean what `W2VBertEncoder`'s for the adapter do."""

    _multiplies_by_dense = True

    def __init__(
        self,
        *,
        heads: int,
        feed_forward_dim: int,
        kernel_size: int,
        stride: int,
        attends: bool,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.feed_forward_dim, self.dropout = heads, feed_forward_dim, dropout
        self.kernel_size, self.stride, self.attends = kernel_size, stride, attends

    def build(self, input_shape: Any) -> None:
        dim = input_shape[-1]
        for name in ("residual", "attention") if self.attends else ("residual",):
            self.add_norm(f"{name}/norm", dim)
            self.add_convolution(f"{name}/pool", self.kernel_size, dim, 2 * dim)
        if self.attends:
            self.add_dense("attention/input", dim, 3 * dim)
            self.add_dense("attention/output", dim, dim)
        self.add_norm("feed_forward/norm", dim)
        self.add_dense("feed_forward/expand", dim, self.feed_forward_dim)
        self.add_dense("feed_forward/contract", self.feed_forward_dim, dim)

    def transform(
        self, x: tf.Tensor, lengths: tf.Tensor, frame_mask: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        constants = {"heads": self.heads, "stride": self.stride, "rate": self.dropout}
        context = Context(lengths, frame_mask, seed)
        return self.run(adapter_layer, x, context, training=seed is not None, **constants)
