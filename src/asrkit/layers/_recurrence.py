"""LSTM and GRU arithmetic. Gates are in cuDNN's order: (i, f, g, o) and (r, z, n)."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from asrkit.layers._functional import dense
from asrkit.layers._module import Params
from asrkit.runtime import compiled, current_options, graph_options

CellState = tuple[tf.Tensor, ...]  # (h, c) for an LSTM and (h,) for a GRU, each [B, H].

GATES = {"lstm": 4, "gru": 3}
STATE_NAMES = {"lstm": ("h", "c"), "gru": ("h",)}


def _gates(cell: str, from_input: tf.Tensor, from_state: tf.Tensor, state: CellState) -> CellState:
    """The element-wise part of one step."""
    if cell == "lstm":
        admit, retain, candidate, reveal = tf.split(from_input + from_state, 4, -1)
        memory = tf.sigmoid(retain) * state[1] + tf.sigmoid(admit) * tf.tanh(candidate)
        return tf.sigmoid(reveal) * tf.tanh(memory), memory
    inputs, states = tf.split(from_input, 3, -1), tf.split(from_state, 3, -1)
    reset, retain = tf.sigmoid(inputs[0] + states[0]), tf.sigmoid(inputs[1] + states[1])
    candidate = tf.tanh(inputs[2] + reset * states[2])
    return (candidate + retain * (state[0] - candidate),)


def cell_step(p: Params, x: tf.Tensor, state: CellState, cell: str) -> CellState:
    """One step on `[B, D]`, in plain ops. The output is the new state's first entry."""
    return _gates(cell, dense(p["input"], x), dense(p["recurrent"], state[0]), state)


@compiled()
def _rnn_forward(recurrent: Params, from_input: tf.Tensor, initial: CellState, *, cell: str) -> CellState:
    """The state after every step, `[T, B, H]` each."""
    return tf.scan(lambda state, x: _gates(cell, x, dense(recurrent, state[0]), state), from_input, initial)


@compiled()
def _rnn_backward(
    recurrent: Params,
    from_input: tf.Tensor,
    initial: CellState,
    states: CellState,
    upstream: tf.Tensor,
    *,
    cell: str,
) -> tuple[tf.Tensor, Params]:
    """Backpropagation through time, with the weight gradient as one product after the loop."""
    before = tuple(
        tf.concat([first[None], rest[:-1]], 0) for first, rest in zip(initial, states, strict=True)
    )
    with tf.GradientTape() as weight_tape:
        weight_tape.watch(recurrent)
        from_state = dense(recurrent, before[0])
    transposed = tf.transpose(tf.cast(recurrent["kernel"], upstream.dtype))

    def back(carried: tuple, inputs: tuple) -> tuple:
        *sources, from_output = inputs
        with tf.GradientTape() as tape:
            tape.watch(sources)
            after = _gates(cell, *sources)
        from_later = (carried[2][0] + from_output, *carried[2][1:])
        to_input, to_product, to_state = tape.gradient(
            after, sources, from_later, unconnected_gradients="zero"
        )
        return to_input, to_product, (to_state[0] + tf.matmul(to_product, transposed), *to_state[1:])

    zeros = tf.nest.map_structure(tf.zeros_like, (from_input[0], from_input[0], initial))
    inputs = (from_input, tf.stop_gradient(from_state), before, upstream)
    to_input, to_product, _ = tf.scan(back, inputs, zeros, reverse=True)
    return to_input, weight_tape.gradient(from_state, recurrent, to_product)


def scan(p: Params, x: tf.Tensor, initial: CellState, cell: str, training: bool) -> tf.Tensor:
    """Outputs `[B, T, H]` for `[B, T, D]`."""
    from_input = dense(p["input"], tf.transpose(x, [1, 0, 2]))
    if not training:
        return tf.transpose(_rnn_forward(p["recurrent"], from_input, initial, cell=cell)[0], [1, 0, 2])
    options = current_options()

    @tf.custom_gradient
    def recur(from_input: tf.Tensor, *weights: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        recurrent = tf.nest.pack_sequence_as(p["recurrent"], [tf.stop_gradient(w) for w in weights])
        from_input = tf.stop_gradient(from_input)
        states = _rnn_forward(recurrent, from_input, initial, cell=cell)

        def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
            with graph_options(**vars(options)):
                return tf.nest.flatten(
                    _rnn_backward(recurrent, from_input, initial, states, upstream, cell=cell)
                )

        return states[0], backward

    return tf.transpose(recur(from_input, *tf.nest.flatten(p["recurrent"])), [1, 0, 2])


def cudnn_weights(p: Params) -> tf.Tensor:
    """cuDNN's flat layout: the gates' input matrices `[H, D]`, their recurrent ones, then both biases."""
    input_bias = p["input"]["bias"]
    matrices = [tf.reshape(tf.transpose(p[name]["kernel"]), [-1]) for name in ("input", "recurrent")]
    return tf.concat([*matrices, input_bias, p["recurrent"].get("bias", tf.zeros_like(input_bias))], 0)


def cudnn_scan(p: Params, x: tf.Tensor, lengths: tf.Tensor, initial: CellState, cell: str) -> tf.Tensor:
    """`scan` as one cuDNN call. It has no XLA kernel, and none for bfloat16."""
    dtype = tf.float16 if x.dtype == tf.float16 else tf.float32
    outputs = tf.raw_ops.CudnnRNNV3(
        input=tf.cast(tf.transpose(x, [1, 0, 2]), dtype),
        input_h=tf.cast(initial[0][None], dtype),
        input_c=tf.cast(initial[-1][None], dtype),
        params=tf.cast(cudnn_weights(p), dtype),
        sequence_lengths=tf.maximum(tf.cast(lengths, tf.int32), 1),  # cuDNN refuses an empty row.
        rnn_mode=cell,
        is_training=True,
        time_major=True,
    ).output
    outputs = tf.cast(tf.transpose(outputs, [1, 0, 2]), x.dtype)
    return tf.ensure_shape(outputs, [None, None, initial[0].shape[-1]])
