"""A cell over a whole sequence, in plain ops, with backpropagation through time written out."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from asrkit.layers._functional import dense, without_lora
from asrkit.layers._module import Params
from asrkit.layers._recurrence import CELLS, CellState
from asrkit.layers._scan import scan, states_before
from asrkit.runtime import compiled, current_options, using_options


def plain_scan(p: Params, x: tf.Tensor, initial: CellState, cell: str, training: bool) -> tf.Tensor:
    """Outputs `[B, T, H]` for `[B, T, D]`."""
    from_input = dense(p["input"], tf.transpose(x, [1, 0, 2]))
    weights = without_lora(p["recurrent"])
    if not training:
        return tf.transpose(_rnn_forward(weights, from_input, initial, cell=cell)[0], [1, 0, 2])
    options = current_options()

    @tf.custom_gradient
    def outputs(from_input: tf.Tensor, *leaves: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        recurrent = tf.nest.pack_sequence_as(weights, [tf.stop_gradient(leaf) for leaf in leaves])
        from_input = tf.stop_gradient(from_input)
        states = _rnn_forward(recurrent, from_input, initial, cell=cell)

        def backward(upstream: tf.Tensor) -> list[tf.Tensor]:
            with using_options(options):
                gradients = _rnn_backward(recurrent, from_input, initial, states, upstream, cell=cell)
            return tf.nest.flatten(gradients)

        return states[0], backward

    return tf.transpose(outputs(from_input, *tf.nest.flatten(weights)), [1, 0, 2])


@compiled()
def _rnn_forward(recurrent: Params, from_input: tf.Tensor, initial: CellState, *, cell: str) -> CellState:
    """The state after every step, `[T, B, H]` each."""

    def advance(state: CellState, x: tf.Tensor) -> tuple[CellState, CellState]:
        state = CELLS[cell](x, dense(recurrent, state[0]), state)
        return state, state

    return scan(advance, initial, from_input, like=initial)[1]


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
    """Gradients for `from_input` and for the weights, the latter as one product after the loop."""
    before = states_before(initial, states)
    with tf.GradientTape() as weight_tape:
        weight_tape.watch(recurrent)
        from_hidden = dense(recurrent, before[0])
    transposed = tf.transpose(tf.cast(recurrent["kernel"], upstream.dtype))

    def retreat(from_later: CellState, turn: tuple) -> tuple[CellState, tuple]:
        *sources, from_output = turn
        with tf.GradientTape() as tape:
            tape.watch(sources)
            after = CELLS[cell](*sources)
        of_after = (from_later[0] + from_output, *from_later[1:])
        of_input, of_product, of_state = tape.gradient(after, sources, of_after, "zero")
        return (of_state[0] + tf.matmul(of_product, transposed), *of_state[1:]), (of_input, of_product)

    zeros = tf.nest.map_structure(tf.zeros_like, initial)
    turns = from_input, tf.stop_gradient(from_hidden), before, upstream
    _, (of_input, of_product) = scan(retreat, zeros, turns, like=(from_input[0],) * 2, reverse=True)
    return of_input, weight_tape.gradient(from_hidden, recurrent, of_product)
