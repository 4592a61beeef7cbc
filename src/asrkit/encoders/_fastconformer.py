"""The FastConformer encoder (Rekesh et al. 2023)."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from asrkit.encoders._base import Encoder, Sequences
from asrkit.layers import (
    ConformerBlock,
    ConformerContext,
    Packing,
    SeparableSubsampling,
    can_pack,
    dropout,
    fold,
    pack_frames,
    probe,
    register,
    span_by_span,
    training_packing,
    unpack_frames,
)

_SPAN = 2048  # Frames that a layer works on at once, where attention is limited.


@register
class FastConformerEncoder(Encoder):
    """A Conformer with half the frames: 8× depthwise-separable subsampling, and a shorter convolution.

    The defaults have Conformer-S's size. Parakeet 0.6B has `dim=1024, layers=24, heads=8`.

    Args:
        dim: Width.
        layers: Blocks.
        heads: Attention heads.
        feed_forward_dim: Hidden width of the feed-forward modules; by default `4 * dim`.
        kernel_size: Frames that the depthwise convolution spans.
        subsampling: Feature frames per output frame.
        subsampling_channels: Channels of the strided convolutions; by default `dim`, up to 256.
        attention_context: Frames on each side that a frame attends to; by default all. With a limit, the work
            grows in proportion to the length, and inference keeps only each layer's input and output whole.
        scale_input: Multiply the first block's input by √dim.
        bias: Whether the blocks' dense layers and convolutions have one.
        convolution_norm: As in `ConformerBlock`.
        dropout: The dropout rate.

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
        dim: int = 144,
        layers: int = 16,
        heads: int = 4,
        feed_forward_dim: int | None = None,
        kernel_size: int = 9,
        subsampling: int = 8,
        subsampling_channels: int | None = None,
        attention_context: int | None = None,
        scale_input: bool = False,
        bias: bool = True,
        convolution_norm: str = "layer",
        dropout: float = 0.1,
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
        if options.get("packed") and can_pack(self.blocks):
            context = context._replace(packing=Packing.of(context.frame_mask))
        else:
            context = context._replace(packing=training_packing(self.blocks, lengths, tf.shape(x)[1]))
        x = pack_frames(x, context.packing)
        for index, block in enumerate(self.blocks, 1):
            x = block.transform(x, context, fold(seed, index))
            yield probe(block, unpack_frames(x, context.packing)), lengths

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
