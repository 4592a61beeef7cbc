"""The LSTM (Hochreiter and Schmidhuber 1997) and GRU (Cho et al. 2014) cells.

Gates are in cuDNN's order: input, forget, cell and output; reset, update and new.
"""

import tensorflow as tf

from asrkit.layers._functional import dense
from asrkit.layers._module import Params

CellState = tuple[tf.Tensor, ...]  # (h, c) for an LSTM and (h,) for a GRU, each [B, H].

GATES = {"lstm": 4, "gru": 3}
STATE_NAMES = {"lstm": ("h", "c"), "gru": ("h",)}


def _lstm(from_input: tf.Tensor, from_hidden: tf.Tensor, state: CellState) -> CellState:
    _, c = state
    input_gate, forget_gate, candidate, output_gate = tf.split(from_input + from_hidden, 4, -1)
    c = tf.sigmoid(forget_gate) * c + tf.sigmoid(input_gate) * tf.tanh(candidate)
    h = tf.sigmoid(output_gate) * tf.tanh(c)
    return h, c


def _gru(from_input: tf.Tensor, from_hidden: tf.Tensor, state: CellState) -> CellState:
    (h,) = state
    input_reset, input_update, input_new = tf.split(from_input, 3, -1)
    hidden_reset, hidden_update, hidden_new = tf.split(from_hidden, 3, -1)
    reset_gate = tf.sigmoid(input_reset + hidden_reset)
    update_gate = tf.sigmoid(input_update + hidden_update)
    candidate = tf.tanh(input_new + reset_gate * hidden_new)
    return (candidate + update_gate * (h - candidate),)


# The element-wise part of a step, from the products `[B, gates * H]` of the input and of the last output.
CELLS = {"lstm": _lstm, "gru": _gru}


def cell_step(p: Params, x: tf.Tensor, state: CellState, cell: str) -> CellState:
    """One step on `[B, D]`. The output is the new state's first entry."""
    return CELLS[cell](dense(p["input"], x), dense(p["recurrent"], state[0]), state)
