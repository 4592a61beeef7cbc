"""What asrkit's encoders share."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf

from asrkit.layers import Module, State, training_seed, zero_padding

Sequences = tuple[tf.Tensor, tf.Tensor]


class Encoder(Module):
    """Maps `(features [B, T, F], lengths)` to `(encoded [B, T', output_dim], lengths)`, padded with zeros.

    A subclass sets `output_dim` and `stride`, and writes `hidden_states`, in which a valid frame must never
    depend on padding. With `stream_state` and `stream_step`, it streams.

    Attributes:
        output_dim: The width of the output.
        stride: Feature frames per output frame.
        gains_from_batches: On a CPU. False if a single utterance makes for large matrix products.
        takes_full: Whether it is faster with the option `full=True`, which says that no row has padding.
        takes_packed: Whether the option `packed=True` spares inference most of its work on padding.
        has_one_rate: Whether all its blocks work at the output's frame rate.
        stream_lookahead: Feature frames past a chunk's end that it needs; a chunk's at most. If there are
            any, a stream begins with silence, so that its first step ends after that many real frames. Each
            step encodes the chunk that has just become complete, and one empty step ends the stream.
    """

    output_dim: int
    stride: int = 1
    gains_from_batches = True
    takes_full = False
    takes_packed = False
    has_one_rate = True
    stream_lookahead = 0

    def __init__(self, *, name: str = "encoder", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)

    @classmethod
    def trained_arguments(cls) -> dict[str, Any]:
        """The arguments that change when it is loaded as a trained model, such as a warm-up's length."""
        return {}

    @classmethod
    def top_arguments(cls, arguments: dict[str, Any], *, layers: int, dim: int) -> dict[str, Any] | None:
        """The changes to `arguments` that put `finetune.top` on it, or `None` if it takes none."""
        return None

    def adapt_top(self, features: Iterable[Sequences]) -> None:
        """Suit a new top's input to the training speech, from `(features [1, T, F], lengths)` of a sample."""

    def output_lengths(self, lengths: Any) -> Any:
        """Output frames for a number of feature frames: an integer, an array or a tensor."""
        return (lengths + (self.stride - 1)) // self.stride

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        """Each layer's `(output, lengths)`; the last is the encoder's. With a seed, dropout is on."""
        if type(self).call is Encoder.call:
            raise NotImplementedError(f"{type(self).__name__} must define hidden_states or call.")
        yield self(x, lengths, training=seed is not None, **options)

    def call(
        self,
        x: tf.Tensor,
        lengths: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
        **options: Any,
    ) -> Sequences:
        states = self.hidden_states(x, lengths, training_seed(seed, training), **options)
        x, lengths = deque(states, maxlen=1)[0]  # The others are let go as they come.
        return zero_padding(x, lengths), lengths

    def training_options(self, seeds: tf.Tensor) -> dict[str, tf.Tensor]:
        """Options for `call` that training draws for each utterance, from its entry in `seeds` `[B]`."""
        return {}

    def streaming_obstacle(self) -> str | None:
        """Why this encoder cannot stream, or `None` if it can."""
        if type(self).stream_step is Encoder.stream_step:
            return f"its encoder ({type(self).__name__}) has no stream_step, so it needs the whole utterance"
        return None

    @property
    def stream_chunk(self) -> int:
        """Output frames per `stream_step`, unless the caller chooses otherwise."""
        return max(1, 16 // self.stride)

    def stream_state(self, batch: tf.Tensor | int) -> State:
        """The state before a stream's first chunk: a flat dict of batch-first tensors of fixed shapes."""
        return {}

    def stream_step(
        self, x: tf.Tensor, lengths: tf.Tensor, state: State
    ) -> tuple[tf.Tensor, tf.Tensor, State]:
        """Encode the next `[B, chunk * stride, F]` features, whose frame count is known when tracing.

        Only a row's last chunk may have a shorter length.
        """
        raise NotImplementedError
