"""The Zipformer block (the paper's figure 2)."""

from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.encoders._zipformer._attention import nonlinear_attention, self_attention, shared_weights
from asrkit.encoders._zipformer._convolution import Chunks, convolution_module
from asrkit.encoders._zipformer._parts import ZipformerModule, bias_norm, bypass, swoosh_l
from asrkit.encoders._zipformer._training import Progress, Training, masked
from asrkit.layers import Params, State, dense

_MODULE_SKIPS = {0: 0.2, 4000: 0.05, 16000: 0.0}
_FEED_FORWARD_SKIPS = {0: 0.1, 4000: 0.01, 50000: 0.0}


class Context(NamedTuple):
    """What a block reads beside its input. A stack works it out once. `T` queries meet `S` keys."""

    frame_mask: tf.Tensor  # [B, T], false in the padding.
    attention_mask: tf.Tensor  # Broadcasts to [B, 1, T, S].
    position_embeddings: tf.Tensor
    chunks: Chunks | None = None  # If it is causal.
    channel_mask: tf.Tensor | None = None  # [B, 1, D], for the output.
    progress: Progress | None = None  # Each block's own, as is what follows.
    skip_rate: tf.Tensor | None = None
    cache: State | None = None  # Its past in a stream, which it appends the chunk to.


def zipformer_block(
    p: Params, x: tf.Tensor, context: Context, *, heads: int, is_one_chunk: bool, rate: float
) -> tf.Tensor:
    """`[B, T, D]` to the same: two Conformer blocks' worth of modules, on one set of attention weights."""
    start, mask, cache = x, context.attention_mask, context.cache
    training = Training(context.progress, context.frame_mask, rate)
    attends = training.survivors(_MODULE_SKIPS)

    def attend_convolve_and_feed(x: tf.Tensor, half: int) -> tf.Tensor:
        name = f"attention_{half}"
        x += masked(self_attention(p[name], x, weights, training, cache, name), attends)
        name, layout = f"convolution_{half}", (context.frame_mask, context.chunks, is_one_chunk)
        x += training.skip(convolution_module(p[name], x, *layout, training, cache, name), _MODULE_SKIPS)
        fed = feed_forward_module(p[f"feed_forward_{half + 1}"], x, training)
        magnitude = {0: 0.0, 4000: 0.1 * (half + 1)}, 2.0 * (half + 1)
        fed = training.balance(fed, positive=(0.3, 0.7), magnitude=magnitude, share=0.05)
        return x + training.skip(fed, _FEED_FORWARD_SKIPS)

    weights = shared_weights(p["attention"], x, context.position_embeddings, mask, heads, training, cache)
    x += feed_forward_module(p["feed_forward_0"], x, training)
    x += masked(nonlinear_attention(p["nonlinear_attention"], x, weights, mask, training, cache), attends)
    x = bypass(p["middle_bypass"], start, attend_convolve_and_feed(x, 0), training)
    x = attend_convolve_and_feed(x, 1)
    x = bias_norm(p["norm"], training.balance(x, positive=(0.45, 0.55), magnitude=(0.2, 4.0)), training)
    x = bypass(p["bypass"], start, x, training, context.skip_rate)
    x = training.balance(x, positive=(0.45, 0.55), magnitude=(0.1, 4.0))
    return masked(training.whiten(x, 4.0, 12.0), context.channel_mask)


def feed_forward_module(p: Params, x: tf.Tensor, training: Training) -> tf.Tensor:
    hidden = training.balance(dense(p["expand"], x), positive=(0.3, 1.0), magnitude=(0.75, 5.0))
    return training.whiten(dense(p["contract"], training.dropout(swoosh_l(hidden))), 7.5, 15.0)


class ZipformerBlock(ZipformerModule):
    """Its arguments mean what they do in `ZipformerEncoder`, for one stack."""

    def __init__(
        self,
        *,
        heads: int,
        feed_forward_dim: int,
        kernel_size: int,
        query_dim: int,
        value_dim: int,
        position_query_dim: int,
        position_dim: int,
        causal: bool,
        dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.feed_forward_dim, self.kernel_size = heads, feed_forward_dim, kernel_size
        self.query_dim, self.value_dim, self.causal, self.dropout = query_dim, value_dim, causal, dropout
        self.position_query_dim, self.position_dim = position_query_dim, position_dim

    def build(self, input_shape: Any) -> None:
        dim = self.dim = input_shape[-1]
        positions, values = self.heads * self.position_query_dim, self.heads * self.value_dim
        queries_and_keys = 2 * self.heads * self.query_dim
        self.add_projection("attention/input", dim, queries_and_keys + positions, self.query_dim**-0.25)
        self.add_projection("attention/position", self.position_dim, positions, gain=0.05, bias=False)
        for index, quarters in enumerate((3, 4, 5)):
            hidden = self.feed_forward_dim * quarters // 4
            self.add_projection(f"feed_forward_{index}/expand", dim, hidden)
            self.add_projection(f"feed_forward_{index}/contract", hidden, dim, gain=0.1)
        self.gated_dim = 3 * dim // 4
        self.add_projection("nonlinear_attention/input", dim, 3 * self.gated_dim)
        self.add_projection("nonlinear_attention/output", self.gated_dim, dim, gain=0.05)
        for half in range(2):
            self.add_projection(f"attention_{half}/input", dim, values)
            self.add_projection(f"attention_{half}/output", values, dim, gain=0.05)
            self._add_convolution_module(f"convolution_{half}")
        self.add_bias_norm("norm", dim)
        self.add_bypass("middle_bypass", dim)
        self.add_bypass("bypass", dim)

    def _add_convolution_module(self, name: str) -> None:
        dim, size = self.dim, self.kernel_size
        self.add_projection(f"{name}/input", dim, 2 * dim)
        self.add_taps(f"{name}/depthwise", size, dim, gain=0.5 if self.causal else 1.0)
        if self.causal:
            self.add_taps(f"{name}/past_depthwise", size // 2 + 1, dim, gain=0.5)
            self.add_param(f"{name}/edges", (2 * size, dim), "zeros")
        self.add_projection(f"{name}/output", dim, dim, gain=0.05)

    def transform(self, x: tf.Tensor, context: Context, is_one_chunk: bool) -> tf.Tensor:
        """The block on finite input."""
        constants = {"heads": self.heads, "is_one_chunk": is_one_chunk, "rate": self.dropout}
        return self.run(zipformer_block, x, context, training=context.progress is not None, **constants)

    def initial_state(self, batch: tf.Tensor | int, left_context: int) -> State:
        shapes = {
            "keys": [self.heads, left_context, self.query_dim],
            "gated_values": [1, left_context, self.gated_dim],
        }
        for half in range(2):
            shapes[f"attention_{half}"] = [self.heads, left_context, self.value_dim]
            shapes[f"convolution_{half}"] = [self.kernel_size // 2, self.dim]
        return {name: tf.zeros([batch, *shape], self.compute_dtype) for name, shape in shapes.items()}

    def step(self, x: tf.Tensor, context: Context, state: State) -> tuple[tf.Tensor, State]:
        """The next chunk `[B, T, D]` of a stream, and the state after it."""
        grown = dict(state)
        context = context._replace(cache=grown)
        y = zipformer_block(self.params(), x, context, heads=self.heads, is_one_chunk=True, rate=0.0)
        frames = tf.shape(x)[1]
        trimmed = {name: tf.ensure_shape(grown[name][..., frames:, :], state[name].shape) for name in state}
        return y, trimmed
