"""The Transformer encoder."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.encoders._base import Encoder, Sequences
from asrkit.layers import (
    Subsampling,
    TransformerBlock,
    dropout,
    encoder_outputs,
    fold,
    layer_norm,
    probe,
    register,
    sinusoids,
)


@register
class TransformerEncoder(Encoder):
    """Strided convolutions, sinusoidal positions, and pre-norm Transformer blocks.

    Its arguments are the settings of `model.encoder` with `type: transformer`.
    """

    def __init__(
        self,
        *,
        dim: int = defaults.TRANSFORMER.dim,
        layers: int = defaults.TRANSFORMER.layers,
        heads: int = defaults.TRANSFORMER.heads,
        feed_forward_dim: int | None = defaults.TRANSFORMER.feed_forward_dim,
        subsampling: int = defaults.TRANSFORMER.subsampling,
        subsampling_kind: str = defaults.TRANSFORMER.subsampling_kind,
        subsampling_channels: int | None = defaults.TRANSFORMER.subsampling_channels,
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.output_dim, self.stride, self.dropout = dim, subsampling, dropout
        dtype = self.dtype_policy.name
        self.subsampling = Subsampling(
            dim=dim, factor=subsampling, kind=subsampling_kind, channels=subsampling_channels, dtype=dtype
        )
        shared: dict[str, Any] = {"heads": heads, "feed_forward_dim": feed_forward_dim, "dropout": dropout}
        self.blocks = [TransformerBlock(name=f"block_{i}", dtype=dtype, **shared) for i in range(layers)]

    def build(self, input_shape: Any) -> None:
        self.subsampling.build(input_shape)
        for block in self.blocks:
            block.build((None, None, self.output_dim))
        self.add_norm("norm", self.output_dim)

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        x, lengths = self.subsampling(x, lengths, **options)
        frames = tf.shape(x)[1]
        x = probe(self.subsampling, x) + tf.cast(sinusoids(tf.range(frames), self.output_dim), x.dtype)
        x = dropout(x, self.dropout, fold(seed, 0))
        norm = self.params()["norm"]
        for y in encoder_outputs(self.blocks, x, lengths, seed):
            yield layer_norm(norm, y), lengths
