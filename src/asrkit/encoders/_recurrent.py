"""Recurrent encoders: LSTM or GRU stacks, and DeepSpeech."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from asrkit.config import defaults
from asrkit.encoders._base import Encoder, Sequences
from asrkit.layers import (
    RNN,
    Params,
    RNNStack,
    State,
    Subsampling,
    dense,
    dropout,
    fold,
    probe,
    register,
    zero_padding,
)


@register
class RNNEncoder(Encoder, RNNStack):
    """Strided convolutions, then an `RNNStack` with LayerNorms. If it runs one way only, it streams.

    Its arguments are the settings of `model.encoder` with `type: rnn`, and the stack's `normalize`.
    """

    def __init__(
        self,
        *,
        cell: str = defaults.RNN.cell,
        layers: int = defaults.RNN.layers,
        units: int = defaults.RNN.units,
        bidirectional: bool = defaults.RNN.bidirectional,
        projection: int | None = defaults.RNN.projection,
        normalize: bool = True,
        time_reduction: Sequence[int] = defaults.RNN.time_reduction,
        subsampling: int = defaults.RNN.subsampling,
        subsampling_kind: str = defaults.RNN.subsampling_kind,
        subsampling_channels: int | None = defaults.RNN.subsampling_channels,
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            cell=cell,
            layers=layers,
            units=units,
            bidirectional=bidirectional,
            projection=projection,
            normalize=normalize,
            time_reduction=time_reduction,
            dropout=dropout,
            **kwargs,
        )
        self.stride = subsampling * math.prod(time_reduction)
        self.subsampling = Subsampling(
            dim=projection or units,
            factor=subsampling,
            kind=subsampling_kind,
            channels=subsampling_channels,
            dtype=self.dtype_policy.name,
        )

    def build(self, input_shape: Any) -> None:
        self.subsampling.build(input_shape)
        RNNStack.build(self, (None, None, self.subsampling.dim))

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        x, lengths = self.subsampling(x, lengths, **options)
        x = dropout(probe(self.subsampling, x), self.dropout, fold(seed, 0))
        yield from self.layer_outputs(x, lengths, fold(seed, 1))

    def streaming_obstacle(self) -> str | None:
        return "its encoder is bidirectional (model.encoder.bidirectional)" if self.bidirectional else None

    def stream_state(self, batch: tf.Tensor | int) -> State:
        return self.subsampling.initial_state(batch) | self.initial_state(batch)

    def stream_step(
        self, x: tf.Tensor, lengths: tf.Tensor, state: State
    ) -> tuple[tf.Tensor, tf.Tensor, State]:
        frames = x.shape[1] // self.subsampling.factor
        x, history = self.subsampling.step(zero_padding(x, lengths), state)
        x = tf.ensure_shape(x, [None, frames, None])
        x, lengths, after = self.advance(x, self.subsampling.output_lengths(lengths), state)
        return x, lengths, history | after


def _clipped_dense(
    p: Params, x: tf.Tensor, seed: tf.Tensor | None, *, names: tuple, rate: float
) -> tf.Tensor:
    for index, name in enumerate(names):
        x = dropout(tf.minimum(tf.nn.relu(dense(p[name], x)), 20.0), rate, fold(seed, index))
    return x


@register
class DeepSpeechEncoder(Encoder):
    """DeepSpeech (Hannun et al. 2014): clipped-ReLU dense layers, a recurrent layer, one more dense layer.

    Its arguments are the settings of `model.encoder` with `type: deepspeech`.
    """

    def __init__(
        self,
        *,
        units: int = defaults.DEEPSPEECH.units,
        dense_layers: int = defaults.DEEPSPEECH.dense_layers,
        context: int = defaults.DEEPSPEECH.context,
        stride: int = defaults.DEEPSPEECH.stride,
        cell: str = defaults.DEEPSPEECH.cell,
        bidirectional: bool = defaults.DEEPSPEECH.bidirectional,
        dropout: float = defaults.DROPOUT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.output_dim, self.stride, self.context = units, stride, context
        self.dense_layers, self.dropout = dense_layers, dropout
        self.rnn = RNN(cell=cell, units=units, bidirectional=bidirectional, dtype=self.dtype_policy.name)

    def build(self, input_shape: Any) -> None:
        dim = (2 * self.context + 1) * input_shape[-1]
        for index in range(self.dense_layers):
            self.add_dense(f"dense_{index}", dim, self.output_dim)
            dim = self.output_dim
        self.rnn.build((None, None, dim))
        self.add_dense(f"dense_{self.dense_layers}", self.rnn.output_dim, self.output_dim)

    def hidden_states(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None, **options: Any
    ) -> Iterator[Sequences]:
        x = tf.pad(
            zero_padding(tf.cast(x, self.compute_dtype), lengths), [[0, 0], [self.context] * 2, [0, 0]]
        )
        window = 2 * self.context + 1
        windows = tf.signal.frame(x, window, self.stride, axis=1)
        x = tf.reshape(windows, [tf.shape(x)[0], tf.shape(windows)[1], window * x.shape[-1]])
        lengths = self.output_lengths(lengths)
        *before, after = (f"dense_{index}" for index in range(self.dense_layers + 1))
        constants: dict[str, Any] = {"training": seed is not None, "rate": self.dropout}
        x = probe(self, self.run(_clipped_dense, x, fold(seed, 0), names=tuple(before), **constants))
        yield x, lengths
        x, _ = self.rnn(x, lengths, training=seed is not None, **options)
        yield probe(self, self.run(_clipped_dense, x, fold(seed, 1), names=(after,), **constants)), lengths

    def streaming_obstacle(self) -> str | None:
        return (
            "DeepSpeech's input windows look ahead; use a causal Conformer or a one-directional rnn encoder"
        )
