"""w2v-BERT's encoder."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from asrkit.encoders import Encoder, Sequences
from asrkit.layers import dense, fold, layer_norm, probe, register, valid_frames, zero_padding
from asrkit.pretrained.w2v_bert._adapter import AdapterLayer
from asrkit.pretrained.w2v_bert._block import W2VBertBlock


@register
class W2VBertEncoder(Encoder):
    """A projection, Conformer blocks, and perhaps an adapter.

    A last frame of zeros gets an output, but no other frame reads it. transformers treats the frame that
    holds an odd last window so, and decodes it too.

    Args:
        dim, layers, heads, feed_forward_dim, kernel_size: As in `ConformerEncoder`.
        left_distance, right_distance: Frames that lie further back, or further ahead, count as this far.
        adapter_layers: Each halves the frame rate.
        adapter_dim: Their width, if it is not `dim`.
        dropout: The dropout rate.
    """

    gains_from_batches = False

    def __init__(
        self,
        *,
        dim: int = 1024,
        layers: int = 24,
        heads: int = 16,
        feed_forward_dim: int = 4096,
        kernel_size: int = 31,
        left_distance: int = 64,
        right_distance: int = 8,
        adapter_layers: int = 0,
        adapter_dim: int | None = None,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim, self.output_dim, self.dropout = dim, adapter_dim or dim, dropout
        self.stride, self.has_one_rate = 2**adapter_layers, not adapter_layers
        shared: dict[str, Any] = {"heads": heads, "feed_forward_dim": feed_forward_dim, "dropout": dropout}
        shared["dtype"] = self.dtype_policy.name
        own = {"kernel_size": kernel_size, "left_distance": left_distance, "right_distance": right_distance}
        self.blocks = [W2VBertBlock(name=f"block_{index}", **own, **shared) for index in range(layers)]
        self.adapters = [AdapterLayer(name=f"adapter_{index}", **shared) for index in range(adapter_layers)]

    def build(self, input_shape: Any) -> None:
        self.add_norm("projection/norm", input_shape[-1])
        self.add_dense("projection", input_shape[-1], self.dim)
        for block in self.blocks:
            block.build((None, None, self.dim))
        if self.output_dim != self.dim:
            self.add_dense("adapter_projection", self.dim, self.output_dim)
            self.add_norm("adapter_projection/norm", self.output_dim)
        for adapter in self.adapters:
            adapter.build((None, None, self.output_dim))

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        p, frames = self.params(), tf.shape(x)[1]
        x = zero_padding(x, lengths)
        is_last = tf.cast(tf.range(frames) == tf.expand_dims(lengths - 1, 1), x.dtype)
        last_size = tf.reduce_sum(tf.reduce_max(tf.abs(x), 2) * is_last, 1)
        keys = tf.where(last_size > 0, lengths, tf.maximum(lengths - 1, 0))
        x = zero_padding(dense(p["projection"], layer_norm(p["projection"]["norm"], x)), keys)
        x, frame_mask = probe(self, x), valid_frames(keys, frames)
        for index, block in enumerate(self.blocks):
            x = probe(block, block.transform(x, frame_mask, fold(seed, index)))
            yield x, lengths

        if own := p.get("adapter_projection"):
            x = layer_norm(own["norm"], dense(own, x))
        for index, adapter in enumerate(self.adapters, len(self.blocks)):
            keys = (keys + 1) // 2
            x, lengths = (
                probe(adapter, adapter.transform(x, lengths, keys, fold(seed, index))),
                (lengths + 1) // 2,
            )
            yield x, lengths
