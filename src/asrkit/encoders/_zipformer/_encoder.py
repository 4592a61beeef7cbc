"""The Zipformer encoder (the paper's figure 1), for whole utterances and for streams."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from asrkit.config import ZipformerShape, defaults
from asrkit.encoders._base import Encoder, Sequences
from asrkit.encoders._zipformer._attention import position_embeddings
from asrkit.encoders._zipformer._block import Context, ZipformerBlock
from asrkit.encoders._zipformer._convolution import Chunks
from asrkit.encoders._zipformer._embedding import (
    LOOKAHEAD,
    REACH,
    SHORTEST,
    ZipformerEmbedding,
    embedded_lengths,
)
from asrkit.encoders._zipformer._parts import ZipformerModule, bypass, downsample, upsample
from asrkit.encoders._zipformer._training import MATURE, WARM_UP, Progress, Training, masked, value_at
from asrkit.errors import ConfigError
from asrkit.layers import (
    State,
    chunk_mask,
    current_clock,
    dropout,
    fold,
    probe,
    register,
    scoped,
    uniform_per_row,
    unscoped,
    valid_frames,
    zero_padding,
)

_CHANNEL_DROPOUT, _POSITION_DROPOUT = 0.125, 0.15
_HISTORY = LOOKAHEAD + 2 * REACH  # Feature frames that a stream keeps.


@register
class ZipformerEncoder(Encoder, ZipformerModule):
    """A convolutional embedding at 50 Hz, stacks of blocks at several lower rates, and an output at 25 Hz.

    Its `hidden_states` are each stack's output, at 50 Hz, and then the encoder's. A causal encoder also takes
    `chunk_size` and `left_context` (numbers or `[B]`) in `call`, and then gives what a stream would.

    Its arguments are the settings of `model.encoder` with `type: zipformer`.
    """

    stride = 4
    has_one_rate = False
    stream_lookahead = LOOKAHEAD

    def __init__(
        self,
        *,
        size: str = defaults.ZIPFORMER.size,
        downsampling: Sequence[int] | None = defaults.ZIPFORMER.downsampling,
        layers: Sequence[int] | int | None = defaults.ZIPFORMER.layers,
        dims: Sequence[int] | int | None = defaults.ZIPFORMER.dims,
        feed_forward_dims: Sequence[int] | int | None = defaults.ZIPFORMER.feed_forward_dims,
        unmasked_dims: Sequence[int] | int | None = defaults.ZIPFORMER.unmasked_dims,
        heads: Sequence[int] | int | None = defaults.ZIPFORMER.heads,
        kernel_sizes: Sequence[int] | int | None = defaults.ZIPFORMER.kernel_sizes,
        query_dim: int = defaults.ZIPFORMER.query_dim,
        value_dim: int = defaults.ZIPFORMER.value_dim,
        position_query_dim: int = defaults.ZIPFORMER.position_query_dim,
        position_dim: int = defaults.ZIPFORMER.position_dim,
        embedding_channels: Sequence[int] = defaults.ZIPFORMER.embedding_channels,
        causal: bool = defaults.ZIPFORMER.causal,
        chunk_sizes: Sequence[int] = defaults.ZIPFORMER.chunk_sizes,
        left_contexts: Sequence[int] = defaults.ZIPFORMER.left_contexts,
        warmup_steps: int = defaults.ZIPFORMER.warmup_steps,
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        shape = ZipformerShape.of(
            size,
            downsampling=downsampling,
            layers=layers,
            dims=dims,
            feed_forward_dims=feed_forward_dims,
            unmasked_dims=unmasked_dims,
            heads=heads,
            kernel_sizes=kernel_sizes,
        )
        if causal:
            shape.check_chunks(chunk_sizes, left_contexts)
        self._shape = shape
        self.output_dim, self.position_dim, self.dropout = max(shape.dims), position_dim, dropout
        self.causal, self.chunk_sizes, self.left_contexts = causal, list(chunk_sizes), list(left_contexts)
        self.warmup_steps = warmup_steps
        shared: dict[str, Any] = {"dropout": dropout, "dtype": self.dtype_policy.name}
        self.embedding = ZipformerEmbedding(
            dim=shape.dims[0], channels=embedding_channels, name="embedding", **shared
        )
        stack_of = [stack for stack, count in enumerate(shape.layers) for _ in range(count)]
        self.blocks = [
            ZipformerBlock(
                heads=shape.heads[stack],
                feed_forward_dim=shape.feed_forward_dims[stack],
                kernel_size=shape.kernel_sizes[stack],
                query_dim=query_dim,
                value_dim=value_dim,
                position_query_dim=position_query_dim,
                position_dim=position_dim,
                causal=causal,
                name=f"block_{index}",
                **shared,
            )
            for index, stack in enumerate(stack_of)
        ]

    @classmethod
    def trained_arguments(cls) -> dict[str, Any]:
        return {"warmup_steps": 0}

    def build(self, input_shape: Any) -> None:
        shape = self._shape
        self.embedding.build(input_shape)
        for stack, (factor, dim) in enumerate(zip(shape.downsampling, shape.dims, strict=True)):
            for block in self._blocks_of(stack):
                block.build((None, None, dim))
            if factor > 1:
                self.add_param(f"stack_{stack}/downsample/weights", (factor,), "zeros")
                self.add_bypass(f"stack_{stack}/bypass", dim)
        self.add_param("output/downsample/weights", (2,), "zeros")

    def _blocks_of(self, stack: int) -> list[ZipformerBlock]:
        ends = [0, *itertools.accumulate(self._shape.layers)]
        return list(self.blocks)[ends[stack] : ends[stack + 1]]

    def output_lengths(self, lengths: Any) -> Any:
        return (embedded_lengths(lengths) + 1) // 2

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        lengths = tf.cast(lengths, tf.int32)
        progress, chunking = self._progress(seed, lengths), self._chunking(**options)
        x = tf.pad(zero_padding(x, lengths), [[0, 0], [0, tf.maximum(SHORTEST - tf.shape(x)[1], 0)], [0, 0]])
        frame_mask = valid_frames(embedded_lengths(lengths), (tf.shape(x)[1] - 7) // 2)
        x = self.embedding.transform(x, lengths, frame_mask, progress and progress.folded(0))
        channels = Training(progress and progress.folded(1), frame_mask).survivors(_CHANNEL_DROPOUT, 2)

        def run_stack(stack: int, x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
            context = self._context(stack, x, lengths, chunking, channels, fold(seed, stack))
            x = masked(x, context.channel_mask)
            for place, block in enumerate(self._blocks_of(stack)):
                if progress:
                    own = progress.folded(2 + self.blocks.index(block))
                    context = context._replace(progress=own, skip_rate=self._skip_rate(own, stack, place))
                x = probe(block, block.transform(x, context, is_one_chunk=chunking is None))
            return x

        yield from self._stacks(probe(self.embedding, x), embedded_lengths(lengths), run_stack, progress)

    def _stacks(
        self,
        x: tf.Tensor,
        lengths: tf.Tensor,
        run_stack: Callable[[int, tf.Tensor, tf.Tensor], tf.Tensor],
        progress: Progress | None = None,
    ) -> Iterator[Sequences]:
        """Each stack's output, and then the encoder's: each channel from the last stack that has it."""
        p, shape, frames = self.params(), self._shape, tf.shape(x)[1]
        training, widest = Training(progress, valid_frames(lengths, frames)), x
        for stack, (factor, dim) in enumerate(zip(shape.downsampling, shape.dims, strict=True)):
            x = tf.pad(x[:, :, :dim], [[0, 0], [0, 0], [0, max(dim - x.shape[2], 0)]])
            if factor == 1:
                x = run_stack(stack, x, lengths)
            else:
                own = p[f"stack_{stack}"]
                slower = run_stack(stack, *downsample(own["downsample"], x, lengths))
                x = bypass(own["bypass"], x, upsample(slower, factor, frames), training)
            widest = tf.concat([x, widest[:, :, dim:]], 2) if widest.shape[2] > dim else x
            yield x, lengths
        yield downsample(p["output"]["downsample"], widest, lengths)

    def _progress(self, seed: tf.Tensor | None, lengths: tf.Tensor) -> Progress | None:
        if seed is None:
            return None
        clock, step = current_clock(), tf.constant(MATURE)
        if clock is not None and self.warmup_steps:
            step = tf.cast(clock.step, tf.float32) * (WARM_UP / self.warmup_steps)
        rows = tf.cast(tf.range(tf.shape(lengths)[0]), tf.int64)
        return Progress(step, fold(seed + rows, 0) if self.dropout else None)

    def _skip_rate(self, progress: Progress, stack: int, place: int) -> tf.Tensor:
        """At first, blocks are skipped half of the time. They join in one by one, from the lowest."""
        shape = self._shape
        span, blocks = WARM_UP / (len(shape.layers) + 1), shape.layers[stack]
        start, last_rate = span * (stack + 1 + place / blocks), 0.035 * shape.downsampling[stack] ** 0.5
        return value_at(progress.step, {start: 0.5, start + span / blocks: last_rate})

    def _context(
        self,
        stack: int,
        x: tf.Tensor,
        lengths: tf.Tensor,
        chunking: tuple[tf.Tensor, tf.Tensor] | None,
        channels: tf.Tensor | None,
        seed: tf.Tensor | None,
    ) -> Context:
        shape, frames = self._shape, tf.shape(x)[1]
        frame_mask = valid_frames(lengths, frames)
        attention_mask, sizes = tf.reshape(frame_mask, [-1, 1, 1, frames]), lengths
        if chunking is not None:
            size, left = (2 * each // shape.downsampling[stack] for each in chunking)
            left = tf.reshape(tf.where(left > 0, left, frames), [-1, 1, 1, 1])
            attention_mask &= chunk_mask(frames, size, left)
            sizes = tf.where(size > 0, tf.minimum(size, lengths), lengths)
        positions = position_embeddings(frames, frames, self.position_dim)
        positions = dropout(positions, _POSITION_DROPOUT if self.dropout else 0.0, seed)
        chunks = Chunks.of(frames, sizes) if self.causal else None
        return Context(frame_mask, attention_mask, positions, chunks, self._channel_mask(stack, channels))

    def _channel_mask(self, stack: int, channels: tf.Tensor | None) -> tf.Tensor | None:
        """In all stacks, some utterances lose the channels past `unmasked_dims`, or their upper half."""
        if channels is None:
            return None
        dim, unmasked = self._shape.dims[stack], self._shape.unmasked_dims[stack]
        has_lower, has_upper = tf.split(channels, 2, -1)
        places = tf.range(dim)
        return (places < unmasked) | (has_lower & (has_upper | (places < (unmasked + dim) // 2)))

    def _chunking(
        self, chunk_size: tf.Tensor | int | None = None, left_context: tf.Tensor | int | None = None
    ) -> tuple[tf.Tensor, tf.Tensor] | None:
        if chunk_size is None and self.causal and 0 not in self.chunk_sizes:
            chunk_size = self.stream_chunk  # It has never attended to a whole utterance.
        if chunk_size is None:
            return None
        if not self.causal:
            raise ValueError("chunk_size needs an encoder built with causal=True")
        left_context = self.left_contexts[0] if left_context is None else left_context
        if isinstance(chunk_size, int) and isinstance(left_context, int):
            self._shape.check_frames("chunk_size and left_context", [chunk_size, left_context])
        return tf.reshape(chunk_size, [-1]), tf.reshape(left_context, [-1])

    def training_options(self, seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        if not self.causal:
            return {}
        choices = {"chunk_size": self.chunk_sizes, "left_context": self.left_contexts}
        draws = tf.unstack(uniform_per_row(seeds, 2), 2, axis=1)
        return {
            name: tf.gather(tf.constant(list(values)), tf.cast(draw * len(values), tf.int32))
            for (name, values), draw in zip(choices.items(), draws, strict=True)
        }

    def streaming_obstacle(self) -> str | None:
        return None if self.causal else "its Zipformer was not trained with model.encoder.causal: true"

    @property
    def stream_chunk(self) -> int:
        return self.chunk_sizes[0]

    def stream_state(self, batch: tf.Tensor | int) -> State:
        state = {
            "features": tf.zeros([batch, _HISTORY, self.embedding.feature_dim], self.compute_dtype),
            "features_seen": tf.zeros([batch], tf.int32),
            "steps": tf.zeros([batch], tf.int32),
        }
        for stack, factor in enumerate(self._shape.downsampling):
            for block in self._blocks_of(stack):
                state |= scoped(block.name, block.initial_state(batch, 2 * self.left_contexts[0] // factor))
        return state

    def stream_step(
        self, x: tf.Tensor, lengths: tf.Tensor, state: State
    ) -> tuple[tf.Tensor, tf.Tensor, State]:
        shape, size = self._shape, x.shape[1] // 2  # At 50 Hz, as are the counts below.
        if size // 2 % shape.chunk_unit or x.shape[1] < LOOKAHEAD:
            raise ConfigError(
                f"This Zipformer cannot stream in chunks of {size // 2} frames. Give a multiple of "
                f"{shape.chunk_unit} that is at least 4; a frame is usually 40 ms."
            )
        window = tf.concat([state["features"], zero_padding(tf.cast(x, self.compute_dtype), lengths)], 1)
        seen, start = state["features_seen"] + lengths, (state["steps"] - 1) * size
        after = {"features": window[:, -_HISTORY:], "features_seen": seen, "steps": state["steps"] + 1}
        total = embedded_lengths(seen - (x.shape[1] - LOOKAHEAD))
        places = tf.expand_dims(start, 1) + tf.range(-REACH, size + REACH)
        frame_mask = (places >= 0) & (places < tf.expand_dims(total, 1))
        x = self.embedding.transform(window, lengths, frame_mask)[:, REACH:-REACH]

        def run_stack(stack: int, x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
            factor = shape.downsampling[stack]
            frames, left = size // factor, 2 * self.left_contexts[0] // factor
            frame_mask = valid_frames(lengths, frames)
            cached = tf.range(left, 0, -1) <= tf.expand_dims(start // factor, 1)
            context = Context(
                frame_mask,
                tf.reshape(tf.concat([cached, frame_mask], 1), [-1, 1, 1, left + frames]),
                position_embeddings(frames, left + frames, self.position_dim),
                Chunks.of(frames, tf.where(start > 0, frames, lengths)),
            )
            for block in self._blocks_of(stack):
                x, own = block.step(x, context, unscoped(block.name, state))
                after.update(scoped(block.name, own))
            return x

        lengths = tf.where(start < 0, 0, tf.clip_by_value(total - start, 0, size))
        *_, (x, lengths) = self._stacks(x, lengths, run_stack)
        return zero_padding(x, lengths), lengths, after
