"""The FastConformer encoder (Rekesh et al. 2023)."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.encoders._base import Encoder, Sequences
from asrkit.layers import (
    ConformerBlock,
    ConformerContext,
    SeparableSubsampling,
    dropout,
    fold,
    packed_outputs,
    probe,
    register,
    span_by_span,
)

_SPAN = 2048  # Frames that a layer works on at once, where attention is limited.


@register
class FastConformerEncoder(Encoder):
    """A Conformer with half the frames: 8× depthwise-separable subsampling, and a shorter convolution.

    The defaults have Conformer-S's size. Parakeet 0.6B has `dim=1024, layers=24, heads=8`.

    It takes the settings of `model.encoder` with `type: fastconformer`, and what imported models need.

    Args:
        scale_input: Multiply the first block's input by √dim.
        bias: Whether the blocks' dense layers and convolutions have one.
        convolution_norm: As in `ConformerBlock`.

    Example:
        >>> encoder = FastConformerEncoder(dim=64, layers=2)
        >>> y, lengths = encoder(tf.zeros([2, 100, 80]), tf.constant([100, 61]))
        >>> y.shape, lengths.numpy().tolist()
        (TensorShape([2, 13, 64]), [13, 8])
    """

    takes_packed = True

    def __init__(
        self,
        *,
        dim: int = defaults.FASTCONFORMER.dim,
        layers: int = defaults.FASTCONFORMER.layers,
        heads: int = defaults.FASTCONFORMER.heads,
        feed_forward_dim: int | None = defaults.FASTCONFORMER.feed_forward_dim,
        kernel_size: int = defaults.FASTCONFORMER.kernel_size,
        subsampling: int = defaults.FASTCONFORMER.subsampling,
        subsampling_channels: int | None = defaults.FASTCONFORMER.subsampling_channels,
        attention_context: int | None = defaults.FASTCONFORMER.attention_context,
        scale_input: bool = False,
        bias: bool = True,
        convolution_norm: str = "layer",
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if attention_context is not None and attention_context < 1:
            raise ValueError(f"attention_context must be at least 1 frame, not {attention_context}")
        self.output_dim, self.stride, self.dropout = dim, subsampling, dropout
        self.attention_context, self.scale_input = attention_context, scale_input
        dtype = self.dtype_policy.name
        self.subsampling = SeparableSubsampling(
            dim=dim, factor=subsampling, channels=subsampling_channels or min(dim, 256), dtype=dtype
        )
        self.blocks = [
            ConformerBlock(
                heads=heads,
                feed_forward_dim=feed_forward_dim,
                kernel_size=kernel_size,
                bias=bias,
                convolution_norm=convolution_norm,
                dropout=dropout,
                name=f"block_{index}",
                dtype=dtype,
            )
            for index in range(layers)
        ]

    def build(self, input_shape: Any) -> None:
        self.subsampling.build(input_shape)
        for block in self.blocks:
            block.build((None, None, self.output_dim))

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        if self.attention_context and seed is None:
            yield from self._states_span_by_span(x, lengths, self.attention_context)
            return
        x, lengths = self._subsample(x, lengths), self.output_lengths(lengths)
        x = dropout(probe(self.subsampling, x), self.dropout, fold(seed, 0))
        context = self._context(x, lengths)
        if options.get("packed") and seed is None and all(type(b) is ConformerBlock for b in self.blocks):
            yield from ((y, lengths) for y in packed_outputs(self.blocks, x, context))
            return
        for index, block in enumerate(self.blocks, 1):
            x = block.transform(x, context, fold(seed, index))
            yield probe(block, x), lengths

    def _states_span_by_span(self, x: tf.Tensor, lengths: tf.Tensor, context: int) -> Iterator[Sequences]:
        def apply(block: ConformerBlock, x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
            return block.transform(x, self._context(x, lengths), None)

        stride, dim = self.stride, self.output_dim
        x = span_by_span(self._subsample, x, lengths, span=_SPAN, reach=stride, dim=dim, stride=stride)
        x, lengths = probe(self.subsampling, x), self.output_lengths(lengths)
        for block in self.blocks:
            reach = context + block.kernel_size // 2
            x = span_by_span(functools.partial(apply, block), x, lengths, span=_SPAN, reach=reach, dim=dim)
            yield probe(block, x), lengths

    def _subsample(self, x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        x, _ = self.subsampling(x, lengths)
        return x * math.sqrt(self.output_dim) if self.scale_input else x

    def _context(self, x: tf.Tensor, lengths: tf.Tensor) -> ConformerContext:
        if self.attention_context:
            return ConformerContext.limited(x, lengths, self.attention_context)
        return ConformerContext.of(x, lengths)
