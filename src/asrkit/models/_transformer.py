"""The Transformer decoder."""

from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers import (
    Params,
    State,
    TransformerBlock,
    dense,
    dropout,
    embed,
    fold,
    layer_norm,
    probe,
    register,
    scoped,
    sinusoids,
    unscoped,
    zero_padding,
)
from asrkit.models._attention import AttentionDecoder, prior_bias


@register
class TransformerDecoder(AttentionDecoder):
    """Pre-norm Transformer blocks over sinusoidal positions. Decoding keeps a cache of keys and values.

    It takes `vocab_size`, `start`, `end`, and the settings of `model.attention` with `type: transformer`.
    """

    _activation = "relu"

    def __init__(
        self,
        *,
        dim: int = defaults.TRANSFORMER_DECODER.dim,
        layers: int = defaults.TRANSFORMER_DECODER.layers,
        heads: int = defaults.TRANSFORMER_DECODER.heads,
        feed_forward_dim: int | None = defaults.TRANSFORMER_DECODER.feed_forward_dim,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim, self.depth, self.heads, self.feed_forward_dim = dim, layers, heads, feed_forward_dim

    def build(self, input_shape: Any) -> None:
        self._add_ends()
        self._add_counter(input_shape[-1])
        self.blocks = [
            TransformerBlock(
                heads=self.heads,
                feed_forward_dim=self.feed_forward_dim,
                activation=self._activation,
                memory_dim=input_shape[-1],
                dropout=self.dropout,
                name=f"block_{index}",
                dtype=self.dtype_policy.name,
            )
            for index in range(self.depth)
        ]
        for block in self.blocks:
            block.build((None, None, self.dim))
        self.add_norm("norm", self.dim)

    def _add_ends(self) -> None:
        """The weights of `_embed` and `_output`."""
        self.add_embedding("embedding", self.vocab_size, self.dim, scale=self.dim**-0.5)
        self.add_dense("output", self.dim, self.vocab_size)

    def _embed(self, p: Params, labels: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """Labels `[B, U]` at positions `[U]` to `[B, U, D]`."""
        x = embed(p["embedding"], labels, "float32") * self.dim**0.5 + sinusoids(positions, self.dim)
        return tf.cast(x, self.compute_dtype)

    def _output(self, p: Params, x: tf.Tensor) -> tf.Tensor:
        return dense(p["output"], layer_norm(p["norm"], x))

    def _prior(self, memory: State, positions: tf.Tensor) -> State:
        if not self.monotonic_prior:
            return {}
        return {"memory_bias": prior_bias(memory["count"], positions[None], self.monotonic_prior)[:, None]}

    def _decode(
        self, encoded: tf.Tensor, lengths: tf.Tensor, inputs: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        return self._output(self.params(), self._transform(encoded, lengths, inputs, seed))

    def _transform(
        self, encoded: tf.Tensor, lengths: tf.Tensor, inputs: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """The last block's output `[B, U, D]` for whole sequences `[B, U]`."""
        p, memory = self.params(), self._memory_basics(encoded, lengths)
        positions = tf.range(tf.shape(inputs)[1])
        x = dropout(self._embed(p, inputs, positions), self.dropout, fold(seed, 0))
        shared = {"memory": encoded, **self._prior(memory, positions)}
        earlier, audible = positions[None, :] <= positions[:, None], memory["valid"][:, None, None, :]
        for index, block in enumerate(self.blocks, 1):
            x = probe(block, block.transform({"x": x, **shared}, earlier, fold(seed, index), audible))
        return x

    def begin(self, encoded: tf.Tensor, lengths: tf.Tensor) -> tuple[State, State]:
        encoded = zero_padding(tf.cast(encoded, self.compute_dtype), lengths)
        memory, state = self._memory_basics(encoded, lengths), State()
        for block in self.blocks:
            memory |= scoped(block.name, block.project_memory(encoded))
            state |= scoped(block.name, block.initial_cache(tf.shape(encoded)[0]))
        return memory, state

    def step(self, labels: tf.Tensor, memory: State, state: State) -> tuple[tf.Tensor, State]:
        """The state's caches `[B, H, U, d]` grow by one position."""
        x, state = self._advance(labels[:, None], memory, state)
        return tf.cast(self._output(self.params(), x[:, 0]), tf.float32), state

    def _position(self, state: State) -> tf.Tensor:
        return tf.shape(state["block_0_keys"])[2]

    def _advance(self, labels: tf.Tensor, memory: State, state: State) -> tuple[tf.Tensor, State]:
        """Add `[B, U]` labels, with `U` known when tracing, to the caches. Gives the last block's output."""
        count = labels.shape[1]
        positions = self._position(state) + tf.range(count)
        earlier = None if count == 1 else tf.range(positions[-1] + 1)[None, :] <= positions[:, None]
        x, prior = self._embed(self.params(), labels, positions), self._prior(memory, positions)
        after: State = {}
        for block in self.blocks:
            inputs = {"x": x, **prior, **unscoped(block.name, memory)}
            x, cache = block.step(
                inputs, memory["valid"][:, None, None, :], unscoped(block.name, state), earlier
            )
            after |= scoped(block.name, cache)
        return x, after
