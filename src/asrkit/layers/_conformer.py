"""The Conformer block (Gulati et al. 2020), with LayerNorm in place of BatchNorm."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from asrkit.layers._attention import attend, relative_offsets, relative_scores, split_heads
from asrkit.layers._functional import dense, feed_forward, layer_norm, sinusoids, swish, valid_frames
from asrkit.layers._module import Module, Params, State, register
from asrkit.layers._random import dropout, fold, training_seed
from asrkit.runtime import inside_xla, keep


class Surroundings(NamedTuple):
    """What every block of an encoder needs to know about the batch."""

    valid: tf.Tensor  # [B, T]
    visible: tf.Tensor  # Broadcasts to [B, 1, T, S].
    positions: tf.Tensor  # [S + T, D]

    @classmethod
    def of(cls, x: tf.Tensor, lengths: tf.Tensor, visible: tf.Tensor | None = None) -> "Surroundings":
        frames = tf.shape(x)[1]
        valid = valid_frames(lengths, frames)
        keys = valid[:, None, None, :]
        positions = sinusoids(relative_offsets(frames, frames), x.shape[-1])
        return cls(valid, keys if visible is None else keys & visible, positions)


def _tap_gradients(x: tf.Tensor, upstream: tf.Tensor, size: int) -> tf.Tensor:
    """`[K, D]`: for each tap k, the sum of `x[:, t + k] * upstream[:, t]`.

    With time cut into spans of K frames, those sums lie on the diagonals of one small product per channel.
    """
    frames, dim = tf.shape(upstream)[1], upstream.shape[2]
    spans = (frames + size - 1) // size

    def cut(x: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        x = tf.pad(x, [[0, 0], [0, count * size - tf.shape(x)[1]], [0, 0]])
        return tf.reshape(x, [-1, count, size, dim])

    x = cut(x, spans + 1)
    reached = tf.reshape(tf.concat([x[:, :-1], x[:, 1:]], 2), [-1, 2 * size, dim])
    pairs = tf.einsum("nid,njd->dij", tf.reshape(cut(upstream, spans), [-1, size, dim]), reached)
    # Reading the rows one element longer turns diagonals into columns.
    slid = tf.reshape(tf.pad(tf.reshape(pairs, [dim, -1]), [[0, 0], [0, size]]), [dim, size, -1])
    return tf.transpose(tf.reduce_sum(slid[:, :, :size], 1))


def _depthwise(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`[B, K - 1 + T, D]` and `[K, D]` to `[B, T, D]`."""
    kernel = tf.cast(kernel, x.dtype)
    if not inside_xla():
        return tf.nn.depthwise_conv2d(x[:, None], kernel[None, :, :, None], [1] * 4, "VALID")[:, 0]
    # XLA fuses shifted multiply-adds into one loop, several times faster than its grouped convolution.
    size = kernel.shape[0]

    def correlate(padded: tf.Tensor, taps: list[tf.Tensor]) -> tf.Tensor:
        shape = tf.shape(padded) - [0, size - 1, 0]
        return tf.add_n([tf.slice(padded, [0, shift, 0], shape) * tap for shift, tap in enumerate(taps)])

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> Any:
        taps = tf.unstack(kernel)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            padded = tf.pad(upstream, [[0, 0], [size - 1, size - 1], [0, 0]])
            return correlate(padded, taps[::-1]), _tap_gradients(x, upstream, size)

        return correlate(x, taps), backward

    return keep(convolve(x, kernel))


def _self_attention(p: Params, x: tf.Tensor, around: Surroundings, state: State, heads: int) -> tf.Tensor:
    query, key, value = (split_heads(part, heads) for part in tf.split(dense(p["input"], x), 3, -1))
    if state:
        key = state["keys"] = tf.concat([state["keys"], key], 2)
        value = state["values"] = tf.concat([state["values"], value], 2)
    positions = split_heads(dense(p["position"], tf.cast(around.positions, x.dtype))[None], heads)[0]
    content_bias, position_bias = (
        tf.reshape(tf.cast(p[name], x.dtype), [heads, 1, -1]) for name in ("content_bias", "position_bias")
    )
    by_position = relative_scores(query + position_bias, positions, tf.shape(key)[2])
    return dense(p["output"], attend(query + content_bias, key, value, around.visible, by_position))


def _convolution(p: Params, x: tf.Tensor, valid: tf.Tensor, state: State, causal: bool) -> tf.Tensor:
    signal, gate = tf.split(dense(p["input"], x), 2, -1)
    x = signal * tf.sigmoid(gate) * tf.cast(valid, x.dtype)[:, :, None]
    reach = p["depthwise"]["kernel"].shape[0] - 1
    if state:
        x = state["convolution"] = tf.concat([state["convolution"], x], 1)
    else:
        ahead = 0 if causal else reach // 2
        x = tf.pad(x, [[0, 0], [reach - ahead, ahead], [0, 0]])
    x = _depthwise(x, p["depthwise"]["kernel"]) + tf.cast(p["depthwise"]["bias"], x.dtype)
    return dense(p["output"], swish(layer_norm(p["depthwise_norm"], x)))


def conformer_block(
    p: Params,
    x: tf.Tensor,
    context: tuple[Surroundings, tf.Tensor | None, State],
    *,
    heads: int,
    causal: bool,
    rate: float,
) -> tf.Tensor:
    """`[B, T, D]` to the same. When streaming, this chunk is appended to the context's state."""
    around, seed, state = context

    def half_step(name: str, x: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        normal = layer_norm(p[name]["norm"], x)
        return x + 0.5 * feed_forward(p[name], normal, seed, activation="swish", rate=rate)

    x = half_step("feed_forward_0", x, fold(seed, 0))
    attended = _self_attention(p["attention"], layer_norm(p["attention"]["norm"], x), around, state, heads)
    x += dropout(attended, rate, fold(seed, 1))
    normal = layer_norm(p["convolution"]["norm"], x)
    x += dropout(_convolution(p["convolution"], normal, around.valid, state, causal), rate, fold(seed, 2))
    return layer_norm(p["norm"], half_step("feed_forward_1", x, fold(seed, 3)))


@register
class ConformerBlock(Module):
    """Half a feed-forward step, relative self-attention, convolution, and another half step.

    Args:
        heads: Attention heads.
        feed_forward_dim: Hidden width of the feed-forward modules; by default four times the input's.
        kernel_size: Frames that the depthwise convolution spans.
        causal: Convolve over the past alone.
        dropout: The dropout rate.
    """

    def __init__(
        self,
        *,
        heads: int = 4,
        feed_forward_dim: int | None = None,
        kernel_size: int = 31,
        causal: bool = False,
        dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.feed_forward_dim, self.kernel_size = heads, feed_forward_dim, kernel_size
        self.causal, self.dropout = causal, dropout

    def build(self, input_shape: Any) -> None:
        dim = self.dim = input_shape[-1]
        if dim % self.heads or dim % 2:
            raise ValueError(f"the width ({dim}) must be even and a multiple of heads ({self.heads})")
        for name in ("feed_forward_0", "feed_forward_1"):
            self.add_norm(f"{name}/norm", dim)
            self.add_dense(f"{name}/expand", dim, self.feed_forward_dim or 4 * dim)
            self.add_dense(f"{name}/contract", self.feed_forward_dim or 4 * dim, dim)
        self.add_norm("attention/norm", dim)
        self.add_dense("attention/input", dim, 3 * dim)
        self.add_param("attention/position/kernel", (dim, dim), "glorot_uniform")
        self.add_param("attention/content_bias", (dim,), "zeros")
        self.add_param("attention/position_bias", (dim,), "zeros")
        self.add_dense("attention/output", dim, dim)
        self.add_norm("convolution/norm", dim)
        self.add_dense("convolution/input", dim, 2 * dim)
        taps = keras.initializers.LecunUniform()
        self.add_param("convolution/depthwise/kernel", (self.kernel_size, dim), taps)
        self.add_param("convolution/depthwise/bias", (dim,), "zeros")
        self.add_norm("convolution/depthwise_norm", dim)
        self.add_dense("convolution/output", dim, dim)
        self.add_norm("norm", dim)

    def call(
        self, x: tf.Tensor, lengths: tf.Tensor, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        around = Surroundings.of(x, lengths)
        x = tf.where(around.valid[:, :, None], x, tf.zeros((), x.dtype))
        return self.transform(x, around, training_seed(seed, training)), lengths

    def transform(self, x: tf.Tensor, around: Surroundings, seed: tf.Tensor | None) -> tf.Tensor:
        """The block on finite input, with surroundings that the encoder works out once for all blocks."""
        constants = {"heads": self.heads, "causal": self.causal, "rate": self.dropout}
        return self.run(conformer_block, x, (around, seed, {}), training=seed is not None, **constants)

    def initial_state(self, batch: tf.Tensor | int, left_context: int) -> State:
        cache = tf.zeros([batch, self.heads, left_context, self.dim // self.heads], self.compute_dtype)
        history = tf.zeros([batch, self.kernel_size - 1, self.dim], self.compute_dtype)
        return {"keys": cache, "values": cache, "convolution": history}

    def step(self, x: tf.Tensor, around: Surroundings, state: State) -> tuple[tf.Tensor, State]:
        """The next chunk of a stream."""
        grown = dict(state)
        y = conformer_block(self.params(), x, (around, None, grown), heads=self.heads, causal=True, rate=0.0)
        frames = tf.shape(x)[1]
        trimmed = {name: tf.ensure_shape(grown[name][..., frames:, :], state[name].shape) for name in state}
        return y, trimmed
