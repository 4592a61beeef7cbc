"""SeamlessM4T's length adapter, which halves the frame rate. Most fine-tuned w2v-BERTs end in one."""

from typing import Any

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
    valid_frames,
    zero_padding,
)


def adapter_layer(p: Params, x: tf.Tensor, context: dict[str, Any], *, heads: int, rate: float) -> tf.Tensor:
    """`[B, T, D]` to `[B, ⌈T / 2⌉, D]`: a Transformer block whose two paths each begin by pooling."""

    def pooled(p: Params) -> tf.Tensor:
        normal = zero_padding(layer_norm(p["norm"], x), context["lengths"])
        signal, gate = tf.split(convolve(p["pool"], normal, stride=2, padding=(1, 1)), 2, -1)
        return signal * tf.sigmoid(gate)

    y, attention, seed = pooled(p["residual"]), p["attention"], context["seed"]
    parts = tf.split(dense(attention["input"], pooled(attention)), 3, -1)
    mask = tf.reshape(valid_frames(context["keys"], tf.shape(y)[1]), [-1, 1, 1, tf.shape(y)[1]])
    query, key, value = (split_heads(part, heads) for part in parts)
    y += dropout(dense(attention["output"], attend(query, key, value, mask)), rate, fold(seed, 0))
    p = p["feed_forward"]
    return y + feed_forward(p, layer_norm(p["norm"], y), fold(seed, 1), activation="relu", rate=rate)


class AdapterLayer(Module):
    _multiplies_by_dense = True

    def __init__(self, *, heads: int, feed_forward_dim: int, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.feed_forward_dim, self.dropout = heads, feed_forward_dim, dropout

    def build(self, input_shape: Any) -> None:
        dim = input_shape[-1]
        for name in ("residual", "attention"):
            self.add_norm(f"{name}/norm", dim)
            self.add_convolution(f"{name}/pool", 3, dim, 2 * dim)
        self.add_dense("attention/input", dim, 3 * dim)
        self.add_dense("attention/output", dim, dim)
        self.add_norm("feed_forward/norm", dim)
        self.add_dense("feed_forward/expand", dim, self.feed_forward_dim)
        self.add_dense("feed_forward/contract", self.feed_forward_dim, dim)

    def transform(
        self, x: tf.Tensor, lengths: tf.Tensor, keys: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """`keys` counts the output frames that may be attended to."""
        context = {"lengths": lengths, "keys": keys, "seed": seed}
        return self.run(
            adapter_layer, x, context, training=seed is not None, heads=self.heads, rate=self.dropout
        )
