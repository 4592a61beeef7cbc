"""wav2vec 2.0's context network (Baevski et al. 2020)."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from asrkit.encoders import Encoder, Sequences
from asrkit.layers import (
    TransformerBlock,
    convolve,
    dense,
    dropout,
    encoder_outputs,
    fold,
    gelu,
    layer_norm,
    probe,
    register,
    zero_padding,
)


@register
class Wav2Vec2Encoder(Encoder):
    """A projection, a wide grouped convolution that tells positions apart, and Transformer blocks.

    Args:
        dim: Width.
        layers: Blocks.
        heads: Attention heads.
        feed_forward_dim: Hidden width of the feed-forward modules; by default `4 * dim`.
        norm_first: Normalise each module's input, as most large models do, rather than the sum after it.
        position_kernel_size, position_groups: The frames that the convolution spans, and its groups.
        adapter_dim: The hidden width of MMS's language adapter, which ends each block.
        dropout: The dropout rate.
    """

    stride = 1
    gains_from_batches = False

    def __init__(
        self,
        *,
        dim: int = 768,
        layers: int = 12,
        heads: int = 12,
        feed_forward_dim: int | None = None,
        norm_first: bool = False,
        position_kernel_size: int = 128,
        position_groups: int = 16,
        adapter_dim: int | None = None,
        dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.output_dim, self.norm_first, self.dropout = dim, norm_first, dropout
        self.position_kernel_size, self.position_groups = position_kernel_size, position_groups
        shared: dict[str, Any] = {"heads": heads, "feed_forward_dim": feed_forward_dim, "dropout": dropout}
        shared |= {"activation": "gelu", "norm_first": norm_first, "dtype": self.dtype_policy.name}
        self.blocks = [
            TransformerBlock(name=f"block_{i}", adapter_dim=adapter_dim, **shared) for i in range(layers)
        ]

    def build(self, input_shape: Any) -> None:
        dim = self.output_dim
        self.add_dense("projection", input_shape[-1], dim)
        self.add_convolution("positions", self.position_kernel_size, dim // self.position_groups, dim)
        for block in self.blocks:
            block.build((None, None, dim))
        self.add_norm("norm", dim)

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        p, size = self.params(), self.position_kernel_size
        x = zero_padding(dense(p["projection"], zero_padding(x, lengths)), lengths)
        x += gelu(convolve(p["positions"], x, padding=(size // 2, (size - 1) // 2)))
        if not self.norm_first:
            x = layer_norm(p["norm"], x)
        x = dropout(probe(self, x), self.dropout, fold(seed, 0))
        for y in encoder_outputs(self.blocks, x, lengths, seed):
            yield layer_norm(p["norm"], y) if self.norm_first else y, lengths
