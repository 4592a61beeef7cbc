"""The library's one RNN stack. A layer is named after its real cell and index, such as `gru_0`."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from asrkit.layers._functional import dense, layer_norm, zero_padding
from asrkit.layers._module import Module, Params, State, one_of, register
from asrkit.layers._probes import probe
from asrkit.layers._random import dropout, fold, training_seed
from asrkit.layers._recurrence import GATES, STATE_NAMES, cell_step
from asrkit.layers._tuned.cudnn import cudnn_scan
from asrkit.layers._tuned.recurrence import plain_scan
from asrkit.runtime import current_options, inside_xla


def _open_forget_gates(shape: Any, dtype: Any = None) -> tf.Tensor:
    return tf.repeat(tf.constant([0, 1, 0, 0], dtype), shape[0] // 4)


def _reverse(x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    return tf.reverse_sequence(x, tf.cast(lengths, tf.int64), seq_axis=1, batch_axis=0)


def _stack_frames(x: tf.Tensor, factor: int) -> tf.Tensor:
    """`[B, T, D]` with zero padding to `[B, ceil(T / factor), factor * D]`."""
    if factor == 1:
        return x
    x = tf.pad(x, [[0, 0], [0, -tf.shape(x)[1] % factor], [0, 0]])
    return tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] // factor, factor * x.shape[-1]])


@register
class RNN(Module):
    """One LSTM or GRU layer, then an optional projection and LayerNorm. Its name is `{cell}_{index}`.

    It runs on cuDNN when the graph is for a GPU, unless the layer is inside one of asrkit's XLA regions.
    Inside your own `jit_compile=True` function, choose plain ops with `graph_options(target="cpu")`.
    """

    def __init__(
        self,
        *,
        cell: str = "lstm",
        units: int,
        index: int = 0,
        bidirectional: bool = False,
        projection: int | None = None,
        normalize: bool = False,
        **kwargs: Any,
    ) -> None:
        name = f"{one_of('cell', cell, tuple(GATES))}_{index}"
        if kwargs.setdefault("name", name) != name:
            raise ValueError(f"an RNN is named after its cell and index: {name!r}, not {kwargs['name']!r}")
        super().__init__(**kwargs)
        self.cell, self.units, self.bidirectional = cell, units, bidirectional
        self.projection, self.normalize = projection, normalize
        self.directions = ("forward", "backward") if bidirectional else ("forward",)
        self.output_dim = projection or units * len(self.directions)

    def build(self, input_shape: Any) -> None:
        width = GATES[self.cell] * self.units
        for direction in self.directions:
            self.add_param(f"{direction}/input/kernel", (input_shape[-1], width), "glorot_uniform")
            self.add_param(
                f"{direction}/input/bias", (width,), _open_forget_gates if self.cell == "lstm" else "zeros"
            )
            self.add_param(f"{direction}/recurrent/kernel", (self.units, width), "glorot_uniform")
            if self.cell == "gru":
                self.add_param(f"{direction}/recurrent/bias", (width,), "zeros")
        if self.projection:
            self.add_dense("projection", self.units * len(self.directions), self.projection)
        if self.normalize:
            self.add_norm("norm", self.output_dim)

    def _finish(self, p: Params, y: tf.Tensor) -> tf.Tensor:
        if self.projection:
            y = dense(p["projection"], y)
        return layer_norm(p["norm"], y) if self.normalize else y

    def call(
        self, x: tf.Tensor, lengths: tf.Tensor, training: bool | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """`[B, T, D]` to `[B, T, output_dim]`, zero in the padding."""
        p = self.params()
        x = zero_padding(x, lengths)
        initial = tuple(self.initial_state(tf.shape(x)[0]).values())

        def scan(p: Params, x: tf.Tensor) -> tf.Tensor:
            if current_options().for_gpu and not inside_xla():
                return cudnn_scan(p, x, lengths, initial, self.cell)
            return plain_scan(p, x, initial, self.cell, bool(training))

        y = scan(p["forward"], x)
        if self.bidirectional:
            y = tf.concat([y, _reverse(scan(p["backward"], _reverse(x, lengths)), lengths)], -1)
        return probe(self, zero_padding(self._finish(p, y), lengths)), lengths

    def initial_state(self, batch: tf.Tensor | int) -> State:
        zeros = tf.zeros([batch, self.units], self.compute_dtype)
        return {f"{self.name}_{part}": zeros for part in STATE_NAMES[self.cell]}

    def step(self, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One frame `[B, D]`. `state` may hold other layers' entries too; only this layer's come back."""
        if self.bidirectional:
            raise ValueError(f"{self.path} is bidirectional, so it cannot run step by step")
        p = self.params()
        names = [f"{self.name}_{part}" for part in STATE_NAMES[self.cell]]
        x = tf.cast(x, self.compute_dtype)
        after = cell_step(p["forward"], x, tuple(state[name] for name in names), self.cell)
        return self._finish(p, after[0]), dict(zip(names, after, strict=True))

    def advance(self, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """A chunk `[B, T, D]` of a stream, with `T` known when tracing."""
        outputs = []
        for frame in tf.unstack(x, axis=1):
            y, state = self.step(frame, state)
            outputs.append(y)
        return tf.stack(outputs, 1), state


@register
class RNNStack(Module):
    """Recurrent layers over `(x [B, T, D], lengths)`, with dropout after each.

    Args:
        cell: "lstm" or "gru".
        layers: How many.
        units: Units per layer and direction.
        bidirectional: Also run backwards in time.
        projection: Project each layer's output to this width.
        normalize: Put a LayerNorm on each layer's output.
        time_reduction: Frames to stack into one after each layer, from the first.
        dropout: The dropout rate.

    Example:
        >>> stack = RNNStack(layers=2, units=32, bidirectional=True, time_reduction=[2])
        >>> y, lengths = stack(tf.zeros([2, 10, 8]), tf.constant([10, 7]))
        >>> y.shape, lengths.numpy().tolist()
        (TensorShape([2, 5, 64]), [5, 4])
    """

    def __init__(
        self,
        *,
        cell: str = "lstm",
        layers: int = 1,
        units: int,
        bidirectional: bool = False,
        projection: int | None = None,
        normalize: bool = False,
        time_reduction: Sequence[int] = (),
        dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if len(time_reduction) > layers:
            raise ValueError(f"time_reduction has {len(time_reduction)} entries for {layers} layers")
        self.reductions = [*time_reduction, *[1] * (layers - len(time_reduction))]
        self.bidirectional, self.dropout = bidirectional, dropout
        shared: dict[str, Any] = {
            "bidirectional": bidirectional,
            "projection": projection,
            "normalize": normalize,
        }
        self.rnns = [
            RNN(cell=cell, units=units, index=index, dtype=self.dtype_policy.name, **shared)
            for index in range(layers)
        ]
        self.output_dim = self.rnns[-1].output_dim * self.reductions[-1]

    def build(self, input_shape: Any) -> None:
        dim = input_shape[-1]
        for rnn, factor in zip(self.rnns, self.reductions, strict=True):
            rnn.build((None, None, dim))
            dim = rnn.output_dim * factor

    def output_lengths(self, lengths: Any) -> Any:
        for factor in self.reductions:
            lengths = (lengths + (factor - 1)) // factor
        return lengths

    def layer_outputs(
        self, x: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None
    ) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        """Each layer's `(output, lengths)`. With a seed, dropout is on."""
        for index, (rnn, factor) in enumerate(zip(self.rnns, self.reductions, strict=True)):
            x, _ = rnn(x, lengths, training=seed is not None)
            x = _stack_frames(dropout(x, self.dropout, fold(seed, index)), factor)
            lengths = (lengths + (factor - 1)) // factor
            yield x, lengths

    def call(
        self, x: tf.Tensor, lengths: tf.Tensor, training: bool | None = None, seed: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return list(self.layer_outputs(x, lengths, training_seed(seed, training)))[-1]

    def initial_state(self, batch: tf.Tensor | int) -> State:
        return {name: zeros for rnn in self.rnns for name, zeros in rnn.initial_state(batch).items()}

    def step(self, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """One frame `[B, D]` through a stack with no time reduction."""
        if max(self.reductions) > 1:
            raise ValueError(f"{self.path} reduces time, so it takes whole chunks: call advance")
        after: State = {}
        for rnn in self.rnns:
            x, own = rnn.step(x, state)
            after.update(own)
        return x, after

    def advance(self, x: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[tf.Tensor, tf.Tensor, State]:
        """A chunk `[B, T, D]` of a stream; `T` is known when tracing, and a multiple of the reduction."""
        after: State = {}
        for rnn, factor in zip(self.rnns, self.reductions, strict=True):
            x, own = rnn.advance(x, state)
            frames = x.shape[1] // factor
            x = tf.ensure_shape(_stack_frames(zero_padding(x, lengths), factor), [None, frames, None])
            lengths = (lengths + (factor - 1)) // factor
            after.update(own)
        return x, lengths, after
