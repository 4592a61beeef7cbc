"""The Conformer block (Gulati et al. 2020), with LayerNorm in place of BatchNorm."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers._attention import attend, relative_offsets, relative_scores, split_heads
from asrkit.layers._convolution import depthwise_convolve
from asrkit.layers._functional import (
    dense,
    feed_forward,
    frozen_batch_norm,
    layer_norm,
    sinusoids,
    swish,
    valid_frames,
)
from asrkit.layers._module import Module, Params, State, one_of, register
from asrkit.layers._random import dropout, fold, training_seed
from asrkit.layers._spans import from_chunks, in_chunks, with_neighbours


class ConformerContext(NamedTuple):
    """What a block reads beside its input. An encoder works it out once. `T` queries meet `S` keys.

    With `near`, attention goes chunk by chunk: each chunk is a row, and meets itself and its two neighbours.
    """

    frame_mask: tf.Tensor  # [B, T], false in the padding.
    attention_mask: tf.Tensor  # Broadcasts to [B, 1, T, S].
    position_embeddings: tf.Tensor  # [S + T, D], of `relative_offsets(T, S)`.
    near: tf.Tensor | None = None  # [T, S], true for the keys within reach.
    seed: tf.Tensor | None = None  # Each block's own, for dropout.
    cache: State | None = None  # Each block's own past in a stream, which it appends the chunk to.

    @classmethod
    def of(cls, x: tf.Tensor, lengths: tf.Tensor, mask: tf.Tensor | None = None) -> "ConformerContext":
        """For whole utterances `[B, T, D]`. `mask` limits attention further than the padding does."""
        frames = tf.shape(x)[1]
        frame_mask = valid_frames(lengths, frames)
        attention_mask = frame_mask[:, None, None, :]
        if mask is not None:
            attention_mask &= mask
        positions = sinusoids(relative_offsets(frames, frames), x.shape[-1])
        return cls(frame_mask, attention_mask, tf.cast(positions, x.dtype))

    @classmethod
    def limited(cls, x: tf.Tensor, lengths: tf.Tensor, reach: int) -> "ConformerContext":
        """For utterances `[B, T, D]` in which a frame attends to `reach` frames on each side."""
        frames = tf.shape(x)[1]
        frame_mask, size = valid_frames(lengths, frames), tf.minimum(reach, frames)
        real_keys = with_neighbours(tf.expand_dims(tf.cast(frame_mask, tf.float32), -1), size)
        real_keys = tf.reshape(real_keys, [-1, 1, 1, 3 * size]) > 0  # LiteRT cannot index this with None.
        near = tf.abs(tf.range(size, 2 * size)[:, None] - tf.range(3 * size)) <= reach
        offsets = relative_offsets(size, 3 * size) - size  # The queries are the middle keys, not the last.
        return cls(frame_mask, real_keys, sinusoids(offsets, x.shape[-1]), near)


def conformer_block(
    p: Params, x: tf.Tensor, context: ConformerContext, *, heads: int, causal: bool, rate: float
) -> tf.Tensor:
    """The paper's equation 1: `[B, T, D]` to the same."""
    seed = context.seed
    x += 0.5 * feed_forward_module(p["feed_forward_0"], x, fold(seed, 0), rate)
    x += dropout(self_attention_module(p["attention"], x, context, heads), rate, fold(seed, 1))
    x += dropout(convolution_module(p["convolution"], x, context, causal), rate, fold(seed, 2))
    x += 0.5 * feed_forward_module(p["feed_forward_1"], x, fold(seed, 3), rate)
    return layer_norm(p["norm"], x)


def feed_forward_module(p: Params, x: tf.Tensor, seed: tf.Tensor | None, rate: float) -> tf.Tensor:
    """LayerNorm, a wide layer with Swish, and a projection back (the paper's figure 4)."""
    return feed_forward(p, layer_norm(p["norm"], x), seed, activation="swish", rate=rate)


def self_attention_module(p: Params, x: tf.Tensor, context: ConformerContext, heads: int) -> tf.Tensor:
    """LayerNorm, then self-attention with Transformer-XL's relative positions (figure 3)."""
    x = dense(p["input"], layer_norm(p["norm"], x))
    return dense(p["output"], relative_attention(p, x, context, heads))


def convolution_module(p: Params, x: tf.Tensor, context: ConformerContext, causal: bool) -> tf.Tensor:
    """LayerNorm, pointwise with a GLU, depthwise, a norm, Swish, and pointwise again (figure 2)."""
    x = dense(p["input"], layer_norm(p["norm"], x))
    return dense(p["output"], gated_convolution(p, x, context, causal))


def relative_attention(p: Params, x: tf.Tensor, context: ConformerContext, heads: int) -> tf.Tensor:
    """Queries, keys and values, side by side in `[B, T, 3 * D]`, to `[B, T, D]`."""
    query, key, value = tf.split(x, 3, -1)
    mask = context.attention_mask
    if context.near is not None:
        size, mask = tf.shape(context.near)[0], mask & context.near
        query, key, value = in_chunks(query, size), with_neighbours(key, size), with_neighbours(value, size)
    query, key, value = (split_heads(part, heads) for part in (query, key, value))
    if cache := context.cache:
        key = cache["keys"] = tf.concat([cache["keys"], key], 2)
        value = cache["values"] = tf.concat([cache["values"], value], 2)
    positions = dense(p["position"], tf.cast(context.position_embeddings, x.dtype))
    positions = split_heads(positions[None], heads)[0]
    content_bias = tf.reshape(tf.cast(p["content_bias"], x.dtype), [heads, 1, -1])
    position_bias = tf.reshape(tf.cast(p["position_bias"], x.dtype), [heads, 1, -1])
    position_scores = relative_scores(query + position_bias, positions, tf.shape(key)[2])
    attended = attend(query + content_bias, key, value, mask, position_scores)
    return attended if context.near is None else from_chunks(attended, x)


def gated_convolution(p: Params, x: tf.Tensor, context: ConformerContext, causal: bool) -> tf.Tensor:
    """A signal and its gate, side by side in `[B, T, 2 * D]`, to `[B, T, D]`."""
    signal, gate = tf.split(x, 2, -1)
    x = signal * tf.sigmoid(gate) * tf.cast(context.frame_mask, x.dtype)[:, :, None]
    if cache := context.cache:
        x = cache["convolution"] = tf.concat([cache["convolution"], x], 1)
    else:
        reach = p["depthwise"]["kernel"].shape[0] - 1
        ahead = 0 if causal else reach // 2
        x = tf.pad(x, [[0, 0], [reach - ahead, ahead], [0, 0]])
    x = depthwise_convolve(p["depthwise"], x)
    norm = frozen_batch_norm if "mean" in p["depthwise_norm"] else layer_norm
    return swish(norm(p["depthwise_norm"], x))


@register
class ConformerBlock(Module):
    """Half a feed-forward step, relative self-attention, convolution, and another half step.

    Arguments that are not listed mean what they do in `ConformerEncoder`.

    Args:
        bias: Whether the dense layers and the convolution have one.
        convolution_norm: What follows the convolution: "layer", or "frozen_batch" for an imported BatchNorm.
            That one keeps its stored statistics in training too, so batch mates and devices change nothing.

    Example:
        >>> block = ConformerBlock(heads=4, kernel_size=31)
        >>> y, lengths = block(tf.zeros([2, 50, 144]), tf.constant([50, 31]))
        >>> y.shape
        TensorShape([2, 50, 144])
    """

    _multiplies_by_dense = True

    def __init__(
        self,
        *,
        heads: int = defaults.CONFORMER.heads,
        feed_forward_dim: int | None = defaults.CONFORMER.feed_forward_dim,
        kernel_size: int = defaults.CONFORMER.kernel_size,
        causal: bool = defaults.CONFORMER.causal,
        bias: bool = True,
        convolution_norm: str = "layer",
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.feed_forward_dim, self.kernel_size = heads, feed_forward_dim, kernel_size
        self.causal, self.bias, self.dropout = causal, bias, dropout
        self.convolution_norm = one_of("convolution_norm", convolution_norm, ("layer", "frozen_batch"))

    def build(self, input_shape: Any) -> None:
        dim = self.dim = input_shape[-1]
        if dim % self.heads or dim % 2:
            raise ValueError(f"the width ({dim}) must be even and a multiple of heads ({self.heads})")
        for name in ("feed_forward_0", "feed_forward_1"):
            self.add_norm(f"{name}/norm", dim)
            self.add_dense(f"{name}/expand", dim, self.feed_forward_dim or 4 * dim, self.bias)
            self.add_dense(f"{name}/contract", self.feed_forward_dim or 4 * dim, dim, self.bias)
        self.add_norm("attention/norm", dim)
        self.add_dense("attention/input", dim, 3 * dim, self.bias)
        self.add_dense("attention/position", dim, dim, bias=False)
        self.add_param("attention/content_bias", (dim,), "zeros")
        self.add_param("attention/position_bias", (dim,), "zeros")
        self.add_dense("attention/output", dim, dim, self.bias)
        self.add_norm("convolution/norm", dim)
        self.add_dense("convolution/input", dim, 2 * dim, self.bias)
        taps = keras.initializers.LecunUniform()
        self.add_param("convolution/depthwise/kernel", (self.kernel_size, dim), taps)
        if self.bias:
            self.add_param("convolution/depthwise/bias", (dim,), "zeros")
        self.add_norm("convolution/depthwise_norm", dim)
        if self.convolution_norm == "frozen_batch":
            self.add_param("convolution/depthwise_norm/mean", (dim,), "zeros", trainable=False)
            self.add_param("convolution/depthwise_norm/variance", (dim,), "ones", trainable=False)
        self.add_dense("convolution/output", dim, dim, self.bias)
        self.add_norm("norm", dim)

    def call(
        self, x: tf.Tensor, lengths: tf.Tensor, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`[B, T, D]` and `[B]` to the same."""
        context = ConformerContext.of(x, lengths)
        x = tf.where(context.frame_mask[:, :, None], x, tf.zeros((), x.dtype))
        return self.transform(x, context, training_seed(seed, training)), lengths

    def transform(self, x: tf.Tensor, context: ConformerContext, seed: tf.Tensor | None) -> tf.Tensor:
        """The block on finite input, with the context that the encoder works out once for all blocks."""
        constants = {"heads": self.heads, "causal": self.causal, "rate": self.dropout}
        context = context._replace(seed=seed)
        return self.run(conformer_block, x, context, training=seed is not None, **constants)

    def initial_state(self, batch: tf.Tensor | int, left_context: int) -> State:
        cache = tf.zeros([batch, self.heads, left_context, self.dim // self.heads], self.compute_dtype)
        history = tf.zeros([batch, self.kernel_size - 1, self.dim], self.compute_dtype)
        return {"keys": cache, "values": cache, "convolution": history}

    def step(self, x: tf.Tensor, context: ConformerContext, state: State) -> tuple[tf.Tensor, State]:
        """The next chunk `[B, T, D]` of a stream, and the state after it."""
        grown = dict(state)
        context = context._replace(cache=grown)
        y = conformer_block(self.params(), x, context, heads=self.heads, causal=True, rate=0.0)
        frames = tf.shape(x)[1]
        trimmed = {name: tf.ensure_shape(grown[name][..., frames:, :], state[name].shape) for name in state}
        return y, trimmed
