"""Loops give what a Python loop does, and TensorFlow's own XLA knows their length."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit import losses
from asrkit.layers import RNN, recur
from asrkit.runtime import graph_options
from tests import tiny


def step(shared, x, state, *, gain):
    h = tf.where(shared["mask"], tf.tanh(state["h"] @ shared["kernel"] + x), 0.0)
    return {"h": h, "sum": state["sum"] + gain * h}


@pytest.mark.parametrize("training", [False, True])
def test_recur_and_its_gradients_match_a_python_loop(training):
    kernel, inputs = (tf.random.stateless_normal(shape, [0, 1]) for shape in ([3, 3], [5, 2, 3]))
    shared = {"kernel": kernel, "mask": tf.constant([True, False, True])}
    state = initial = {"h": tf.ones([2, 3]), "sum": tf.zeros([2, 3])}
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([kernel, inputs])
        found = recur(step, shared, inputs, initial, training=training, gain=2.0)["sum"]
        expected = tf.stack([(state := step(shared, x, state, gain=2.0))["sum"] for x in tf.unstack(inputs)])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    for source in (kernel, inputs):
        np.testing.assert_allclose(tape.gradient(found, source), tape.gradient(expected, source), atol=1e-4)


def las():
    head = tiny.model("lstm", "gru_las").attention
    return lambda x, labels, lengths: head(x, lengths, labels, lengths, training=True)["attention"]


def plain_rnn():
    layer = RNN(units=4)
    layer.build((None, None, 16))
    return lambda x, _, lengths: layer(x, lengths, training=True)[0]


def ctc():
    return lambda x, labels, lengths: losses.ctc_loss(x, labels, lengths, lengths)


def exact():
    return lambda x, labels, lengths: losses.joint_rnnt_loss(
        x, x[:, :4], tf.eye(16), tf.zeros(16), labels, lengths, lengths
    )


def pruned_tdt():
    """It has both of the transducers' sweeps: the plain one is the simple joiner's."""

    def loss(x, labels, lengths):
        joint = x, x[:, :4], tf.ones([16, 18]), tf.zeros(18)
        options = {"durations": [0, 1], "fallback": False}
        return sum(losses.pruned_rnnt_loss(*joint, x, x[:, :4], labels, lengths, lengths, **options))

    return loss


@pytest.mark.parametrize(
    ("make", "target"), [(las, "gpu"), (plain_rnn, "cpu"), (ctc, "gpu"), (exact, "gpu"), (pruned_tdt, "gpu")]
)
def test_every_loop_of_both_passes_has_a_known_length(make, target):
    function = make()

    @tf.function(jit_compile=True, autograph=False)
    def gradient(x, labels, lengths):
        with graph_options(xla=True, target=target), tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x, labels, lengths)
        return tape.gradient(y, x)

    specs = tf.TensorSpec([2, 20, 16]), tf.TensorSpec([2, 3], tf.int32), tf.TensorSpec([2], tf.int32)
    program = gradient.experimental_get_compiler_ir(*specs)("optimized_hlo")
    loops = [line for line in program.splitlines() if " while(" in line]
    assert loops and all("known_trip_count" in line for line in loops)
