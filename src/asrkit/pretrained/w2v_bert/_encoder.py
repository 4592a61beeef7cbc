"""w2v-BERT's encoder."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.encoders import Encoder, Sequences
from asrkit.errors import ConfigError
from asrkit.layers import dense, fold, layer_norm, probe, register, valid_frames, zero_padding
from asrkit.pretrained.w2v_bert._adapter import AdapterLayer, AdapterProjection, inner_frames, repeat_at_edges
from asrkit.pretrained.w2v_bert._block import W2VBertBlock

_TOP_KERNEL_SIZE, _LEAST_VARIANCE = 5, 1e-3


@register
class W2VBertEncoder(Encoder):
    """A projection, Conformer blocks, and perhaps an adapter.

    A last frame of zeros gets an output, but no other frame reads it. transformers treats the frame that
    holds an odd last window so, and decodes it too.

    There, an adapter with a stride of 1 does not pad, and so loses frames at both ends. Here those repeat the
    nearest frame that is left, which keeps the times true and gives CTC the same best path.

    Args:
        dim, layers, heads, feed_forward_dim, kernel_size: As in `ConformerEncoder`.
        left_distance, right_distance: Frames that lie further back, or further ahead, count as this far.
        adapter_layers: Layers above the blocks, which each begin with a convolution over time.
        adapter_dim, adapter_feed_forward_dim: Their widths, if they are not those of the blocks.
        adapter_kernel_size, adapter_stride: Those of that convolution.
        adapter_attends: Whether they have self-attention.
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
        adapter_feed_forward_dim: int | None = None,
        adapter_kernel_size: int = 3,
        adapter_stride: int = 2,
        adapter_attends: bool = True,
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.dim, self.output_dim, self.dropout = dim, adapter_dim or dim, dropout
        self.stride = adapter_stride**adapter_layers
        self.has_one_rate = self.stride == 1
        shared: dict[str, Any] = {"heads": heads, "dropout": dropout, "dtype": self.dtype_policy.name}
        self.blocks = [
            W2VBertBlock(
                name=f"block_{index}",
                feed_forward_dim=feed_forward_dim,
                kernel_size=kernel_size,
                left_distance=left_distance,
                right_distance=right_distance,
                **shared,
            )
            for index in range(layers)
        ]
        self.adapter_projection = None
        if self.output_dim != dim:
            self.adapter_projection = AdapterProjection(
                name="adapter_projection", dim=self.output_dim, dropout=dropout, dtype=shared["dtype"]
            )
        self.adapters = [
            AdapterLayer(
                name=f"adapter_{index}",
                feed_forward_dim=adapter_feed_forward_dim or feed_forward_dim,
                kernel_size=adapter_kernel_size,
                stride=adapter_stride,
                attends=adapter_attends,
                **shared,
            )
            for index in range(adapter_layers)
        ]

    @classmethod
    def top_arguments(cls, arguments: dict[str, Any], *, layers: int, dim: int) -> dict[str, Any]:
        """The top is an adapter, so that transformers can run it."""
        if arguments["adapter_layers"]:
            raise ConfigError("finetune.top: the encoder of init_from already ends in an adapter. Drop it.")
        if dim % (heads := arguments["heads"]):
            raise ConfigError(f"finetune.top.dim is {dim}. Choose a multiple of the encoder's {heads} heads.")
        return {
            "adapter_layers": layers,
            "adapter_dim": dim,
            "adapter_feed_forward_dim": min(2 * dim, arguments["feed_forward_dim"]),
            "adapter_kernel_size": _TOP_KERNEL_SIZE,
            "adapter_stride": 1,
            "adapter_attends": False,
        }

    def build(self, input_shape: Any) -> None:
        self.add_norm("projection/norm", input_shape[-1])
        self.add_dense("projection", input_shape[-1], self.dim)
        for block in self.blocks:
            block.build((None, None, self.dim))
        if self.adapter_projection:
            self.adapter_projection.build((None, None, self.dim))
        for adapter in self.adapters:
            adapter.build((None, None, self.output_dim))

    def adapt_top(self, features: Iterable[Sequences]) -> None:
        """Have the last block's norm standardise each channel. A few are twenty times the size of most."""
        outputs = []
        for x, lengths in features:
            states = self.hidden_states(tf.cast(x, self.compute_dtype), lengths)
            output, _ = next(itertools.islice(states, len(self.blocks) - 1, None))
            outputs.append(output.numpy()[0, : int(lengths[0])])
        frames, weights = np.concatenate(outputs).astype(np.float64), self.blocks[-1].named_weights()
        deviation = np.sqrt(frames.var(0) + _LEAST_VARIANCE)
        weights["norm/scale"].assign(weights["norm/scale"].numpy() / deviation)
        weights["norm/bias"].assign((weights["norm/bias"].numpy() - frames.mean(0)) / deviation)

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

        if self.adapter_projection:
            x = self.adapter_projection.transform(x, fold(seed, len(self.blocks) + len(self.adapters)))
        edge = 0
        for index, adapter in enumerate(self.adapters, len(self.blocks)):
            if adapter.stride == 1:
                edge += adapter.kernel_size // 2
                inner = inner_frames(lengths, frames, edge)
                x = repeat_at_edges(adapter.transform(x, lengths, inner, fold(seed, index)), inner)
            else:
                keys, frames = (keys + 1) // 2, (frames + 1) // 2
                x = adapter.transform(x, lengths, valid_frames(keys, frames), fold(seed, index))
                lengths = (lengths + 1) // 2
            x = probe(adapter, x)
            yield x, lengths
