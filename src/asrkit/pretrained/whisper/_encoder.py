"""Whisper's encoder (Radford et al. 2022)."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from asrkit.encoders import Encoder, Sequences
from asrkit.layers import (
    TransformerBlock,
    convolve,
    dropout,
    encoder_outputs,
    fold,
    gelu,
    layer_norm,
    probe,
    register,
    sinusoids,
    zero_padding,
)


@register
class WhisperEncoder(Encoder):
    """Two convolutions that halve the frame rate, a fixed table of positions, and pre-norm blocks.

    Args:
        dim: Width.
        layers: Blocks.
        heads: Attention heads.
        feed_forward_dim: Hidden width of the feed-forward modules; by default `4 * dim`.
        max_positions: The most frames that it can give.
        dropout: The dropout rate.
    """

    stride = 2
    gains_from_batches = False
    takes_full = True

    def __init__(
        self,
        *,
        dim: int = 384,
        layers: int = 4,
        heads: int = 6,
        feed_forward_dim: int | None = None,
        max_positions: int = 1500,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.output_dim, self.max_positions, self.dropout = dim, max_positions, dropout
        shared: dict[str, Any] = {"heads": heads, "feed_forward_dim": feed_forward_dim, "dropout": dropout}
        self.blocks = [
            TransformerBlock(activation="gelu", name=f"block_{i}", dtype=self.dtype_policy.name, **shared)
            for i in range(layers)
        ]

    def build(self, input_shape: Any) -> None:
        dim = self.output_dim
        self.add_convolution("conv_0", 3, input_shape[-1], dim)
        self.add_convolution("conv_1", 3, dim, dim)
        self.add_param("positions", (self.max_positions, dim), _position_table, trainable=False)
        for block in self.blocks:
            block.build((None, None, dim))
        self.add_norm("norm", dim)

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        p = self.params()
        for name, stride in ("conv_0", 1), ("conv_1", 2):
            x = gelu(convolve(p[name], zero_padding(x, lengths), stride=stride, padding=(1, 1)))
        lengths, frames = self.output_lengths(lengths), tf.shape(x)[1]
        x = dropout(probe(self, x) + tf.cast(p["positions"][:frames], x.dtype), self.dropout, fold(seed, 0))
        # A caller that knows every row to be full spares attention its mask, a fifth of the work on a CPU.
        for y in encoder_outputs(self.blocks, x, None if options.get("full") else lengths, seed):
            yield layer_norm(p["norm"], y), lengths


def _position_table(shape: tuple[int, int], dtype: Any = None) -> tf.Tensor:
    return sinusoids(tf.range(shape[0]), shape[1])
