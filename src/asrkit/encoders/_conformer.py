"""The Conformer encoder, for whole utterances and for streams."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.encoders._base import Encoder, Sequences
from asrkit.layers import (
    ConformerBlock,
    ConformerContext,
    State,
    Subsampling,
    chunk_mask,
    dropout,
    fold,
    probe,
    register,
    relative_offsets,
    scoped,
    sinusoids,
    uniform_per_row,
    unscoped,
    valid_frames,
    zero_padding,
)


@register
class ConformerEncoder(Encoder):
    """Strided convolutions, then Conformer blocks with relative positions. The defaults are Conformer-S.

    A causal encoder also takes `chunk_size` (a number or `[B]`) in `call`, and then gives for the whole
    utterance what a stream with chunks of that size would.

    Its arguments are the settings of `model.encoder` with `type: conformer`.
    """

    def __init__(
        self,
        *,
        dim: int = defaults.CONFORMER.dim,
        layers: int = defaults.CONFORMER.layers,
        heads: int = defaults.CONFORMER.heads,
        feed_forward_dim: int | None = defaults.CONFORMER.feed_forward_dim,
        kernel_size: int = defaults.CONFORMER.kernel_size,
        subsampling: int = defaults.CONFORMER.subsampling,
        subsampling_kind: str = defaults.CONFORMER.subsampling_kind,
        subsampling_channels: int | None = defaults.CONFORMER.subsampling_channels,
        causal: bool = defaults.CONFORMER.causal,
        chunk_sizes: Sequence[int] = defaults.CONFORMER.chunk_sizes,
        left_context: int = defaults.CONFORMER.left_context,
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.output_dim, self.stride, self.dropout = dim, subsampling, dropout
        self.causal, self.chunk_sizes, self.left_context = causal, list(chunk_sizes), left_context
        dtype = self.dtype_policy.name
        self.subsampling = Subsampling(
            dim=dim, factor=subsampling, kind=subsampling_kind, channels=subsampling_channels, dtype=dtype
        )
        self.blocks = [
            ConformerBlock(
                heads=heads,
                feed_forward_dim=feed_forward_dim,
                kernel_size=kernel_size,
                causal=causal,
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
        x, lengths = self.subsampling(x, lengths)
        x = dropout(probe(self.subsampling, x), self.dropout, fold(seed, 0))
        context = ConformerContext.of(x, lengths, self._chunk_mask(x, **options))
        for index, block in enumerate(self.blocks, 1):
            x = block.transform(x, context, fold(seed, index))
            yield probe(block, x), lengths

    def _chunk_mask(self, x: tf.Tensor, chunk_size: tf.Tensor | int | None = None) -> tf.Tensor | None:
        if chunk_size is None:
            return None
        if not self.causal:
            raise ValueError("chunk_size needs an encoder built with causal=True")
        return chunk_mask(tf.shape(x)[1], tf.reshape(chunk_size, [-1]), self.left_context)

    def training_options(self, seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        if not self.causal:
            return {}
        choices = tf.cast(uniform_per_row(seeds, 1)[:, 0] * len(self.chunk_sizes), tf.int32)
        return {"chunk_size": tf.gather(tf.constant(list(self.chunk_sizes)), choices)}

    def streaming_obstacle(self) -> str | None:
        return None if self.causal else "its Conformer was not trained with model.encoder.causal: true"

    @property
    def stream_chunk(self) -> int:
        return next((size for size in self.chunk_sizes if size), super().stream_chunk)

    def stream_state(self, batch: tf.Tensor | int) -> State:
        state = {"cached": tf.zeros([batch], tf.int32), **self.subsampling.initial_state(batch)}
        for block in self.blocks:
            state |= scoped(block.name, block.initial_state(batch, self.left_context))
        return state

    def stream_step(
        self, x: tf.Tensor, lengths: tf.Tensor, state: State
    ) -> tuple[tf.Tensor, tf.Tensor, State]:
        frames = x.shape[1] // self.stride
        x, after = self.subsampling.step(zero_padding(x, lengths), state)
        lengths = self.output_lengths(lengths)
        valid = valid_frames(lengths, frames)
        cached = tf.range(self.left_context, 0, -1)[None, :] <= state["cached"][:, None]
        positions = sinusoids(relative_offsets(frames, self.left_context + frames), self.output_dim)
        context = ConformerContext(valid, tf.concat([cached, valid], 1)[:, None, None, :], positions)
        for block in self.blocks:
            x, own = block.step(x, context, unscoped(block.name, state))
            after |= scoped(block.name, own)
        after["cached"] = tf.minimum(state["cached"] + frames, self.left_context)
        return zero_padding(x, lengths), lengths, after
