"""The Transformer block (Vaswani et al. 2017), for encoders and decoders."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers._attention import attend, split_heads
from asrkit.layers._functional import ACTIVATIONS, dense, feed_forward, layer_norm, valid_frames, zero_padding
from asrkit.layers._module import Module, Params, State, one_of, register
from asrkit.layers._probes import probe
from asrkit.layers._random import dropout, fold, training_seed


def _keys_and_values(p: Params, memory: tf.Tensor, heads: int) -> State:
    key, value = (split_heads(part, heads) for part in tf.split(dense(p["memory"], memory), 2, -1))
    return {"memory_keys": key, "memory_values": value}


def transformer_block(
    p: Params,
    inputs: dict[str, tf.Tensor],
    context: dict[str, Any],
    *,
    heads: int,
    activation: str,
    norm_first: bool,
    rate: float,
) -> tf.Tensor:
    """`inputs["x"]` `[B, T, D]` to the same shape.

    A decoder's inputs also hold `memory` (or its keys and values) and perhaps `memory_bias`. The context
    holds `mask` and `memory_mask`, the `seed`, and when decoding a `cache`, which `x` joins.
    """
    seed, cache = context["seed"], context.get("cache")

    def self_attention(p: Params, x: tf.Tensor) -> tf.Tensor:
        query, key, value = (split_heads(part, heads) for part in tf.split(dense(p["input"], x), 3, -1))
        if cache is not None:
            key = cache["keys"] = tf.concat([cache["keys"], key], 2)
            value = cache["values"] = tf.concat([cache["values"], value], 2)
        attended = attend(query, key, value, context["mask"])
        return dropout(dense(p["output"], attended), rate, fold(seed, 0))

    def cross_attention(p: Params, x: tf.Tensor) -> tf.Tensor:
        memory = _keys_and_values(p, inputs["memory"], heads) if "memory" in inputs else inputs
        attended = attend(
            split_heads(dense(p["query"], x), heads),
            memory["memory_keys"],
            memory["memory_values"],
            context["memory_mask"],
            inputs.get("memory_bias"),
        )
        return dropout(dense(p["output"], attended), rate, fold(seed, 1))

    def position_wise(p: Params, x: tf.Tensor) -> tf.Tensor:
        return feed_forward(p, x, fold(seed, 2), activation=activation, rate=rate)

    def residual(name: str, module: Callable[[Params, tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
        if norm_first:
            return x + module(p[name], layer_norm(p[name]["norm"], x))
        return layer_norm(p[name]["norm"], x + module(p[name], x))

    x = residual("attention", self_attention, inputs["x"])
    if "cross_attention" in p:
        x = residual("cross_attention", cross_attention, x)
    x = residual("feed_forward", position_wise, x)
    if own := p.get("adapter"):
        x += feed_forward(own, layer_norm(own["norm"], x), None, activation="relu", rate=0.0)
    return x


@register
class TransformerBlock(Module):
    """Self-attention, in a decoder attention to the encoder too, and a feed-forward module.

    Arguments that are not listed mean what they do in `TransformerEncoder`.

    Args:
        activation: "relu", "gelu" or "swish".
        norm_first: Normalise each module's input, rather than the sum after it.
        memory_dim: For a decoder, the width of the encoder's output.
        adapter_dim: The hidden width of one more, narrow feed-forward module (Houlsby et al. 2019).

    Example:
        >>> y, lengths = TransformerBlock(heads=4)(tf.zeros([2, 50, 144]), tf.constant([50, 31]))
        >>> y.shape
        TensorShape([2, 50, 144])
    """

    _multiplies_by_dense = True

    def __init__(
        self,
        *,
        heads: int = defaults.TRANSFORMER.heads,
        feed_forward_dim: int | None = defaults.TRANSFORMER.feed_forward_dim,
        activation: str = "relu",
        norm_first: bool = True,
        memory_dim: int | None = None,
        adapter_dim: int | None = None,
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.heads, self.feed_forward_dim, self.memory_dim = heads, feed_forward_dim, memory_dim
        self.activation = one_of("activation", activation, tuple(ACTIVATIONS))
        self.norm_first, self.adapter_dim, self.dropout = norm_first, adapter_dim, dropout

    def build(self, input_shape: Any) -> None:
        dim = self.dim = input_shape[-1]
        if dim % self.heads:
            raise ValueError(f"the width ({dim}) must be a multiple of heads ({self.heads})")
        self.add_norm("attention/norm", dim)
        self.add_dense("attention/input", dim, 3 * dim)
        self.add_dense("attention/output", dim, dim)
        if self.memory_dim:
            self.add_norm("cross_attention/norm", dim)
            self.add_dense("cross_attention/query", dim, dim)
            self.add_dense("cross_attention/memory", self.memory_dim, 2 * dim)
            self.add_dense("cross_attention/output", dim, dim)
        self.add_norm("feed_forward/norm", dim)
        self.add_dense("feed_forward/expand", dim, self.feed_forward_dim or 4 * dim)
        self.add_dense("feed_forward/contract", self.feed_forward_dim or 4 * dim, dim)
        if self.adapter_dim:
            self.add_norm("adapter/norm", dim)
            self.add_dense("adapter/expand", dim, self.adapter_dim)
            self.add_dense("adapter/contract", self.adapter_dim, dim)

    def _constants(self) -> dict[str, Any]:
        names = {"heads": self.heads, "activation": self.activation, "norm_first": self.norm_first}
        return {**names, "rate": self.dropout}

    def call(
        self, x: tf.Tensor, lengths: tf.Tensor, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """An encoder's block, on `[B, T, D]`."""
        mask = valid_frames(lengths, tf.shape(x)[1])[:, None, None, :]
        y = self.transform({"x": zero_padding(x, lengths)}, mask, training_seed(seed, training))
        return y, lengths

    def transform(
        self,
        inputs: dict[str, tf.Tensor],
        visible: tf.Tensor | None,
        seed: tf.Tensor | None,
        memory_visible: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """The block on finite input, with the caller's masks; see `transformer_block`.

        `visible` broadcasts to `[B, H, T, T]` and `memory_visible` to `[B, H, T, S]`.
        """
        context = {"mask": visible, "memory_mask": memory_visible, "seed": seed}
        return self.run(transformer_block, inputs, context, training=seed is not None, **self._constants())

    def project_memory(self, memory: tf.Tensor) -> State:
        """The keys and values of the encoder's output, which every decoding step shares."""
        return _keys_and_values(self.params()["cross_attention"], memory, self.heads)

    def initial_cache(self, batch: tf.Tensor | int) -> State:
        empty = tf.zeros([batch, self.heads, 0, self.dim // self.heads], self.compute_dtype)
        return {"keys": empty, "values": empty}

    def step(
        self,
        inputs: dict[str, tf.Tensor],
        memory_visible: tf.Tensor | None,
        cache: State,
        visible: tf.Tensor | None = None,
    ) -> tuple[tf.Tensor, State]:
        """Decode on: `inputs` holds the projected memory and `x` `[B, U, D]`. `U > 1` needs `visible`."""
        cache = dict(cache)
        context = {"mask": visible, "memory_mask": memory_visible, "seed": None, "cache": cache}
        return transformer_block(self.params(), inputs, context, **self._constants()), cache


def encoder_outputs(
    blocks: Sequence[TransformerBlock], x: tf.Tensor, lengths: tf.Tensor | None, seed: tf.Tensor | None
) -> Iterator[tf.Tensor]:
    """Run `x` `[B, T, D]` through the blocks, and give each one's output. No `lengths`: rows are full."""
    visible = None if lengths is None else valid_frames(lengths, tf.shape(x)[1])[:, None, None, :]
    for index, block in enumerate(blocks, 1):
        x = block.transform({"x": x}, visible, fold(seed, index))
        yield probe(block, x)
