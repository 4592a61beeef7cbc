import keras
import pytest
import tensorflow as tf

from asrkit import encoders, layers, losses
from asrkit.errors import DeviceError
from asrkit.runtime import graph_options
from asrkit.runtime._placement import audit, can_audit

pytestmark = pytest.mark.skipif(not can_audit(), reason="this build of TensorFlow lists no GPU kernels")

MATRIX = tf.TensorSpec([4, 4])
SEQUENCES = tf.TensorSpec([None, None, 16])
LENGTHS = tf.TensorSpec([None], tf.int32)


def findings(function, *specs, xla=False):
    return audit(tf.function(function, jit_compile=xla, autograph=False).get_concrete_function(*specs))


def cpu_only(x):
    """TensorFlow has only a CPU kernel for this op, and XLA has none."""
    return tf.raw_ops.MatrixSquareRoot(input=x)


def in_loop(function):
    return lambda x: tf.while_loop(lambda y: y[0, 0] < 9, lambda y: [function(y)], [x])[0]


def in_branch(function):
    return lambda x: tf.cond(x[0, 0] > 0, lambda: x, lambda: function(x))


def in_switch(function):
    return lambda x: tf.switch_case(tf.cast(x[0, 0], tf.int32), [lambda: x, lambda: -x, lambda: function(x)])


def in_xla(function):
    return tf.function(function, jit_compile=True, autograph=False)


class Wrapper(keras.layers.Layer):
    def __init__(self, function, name):
        super().__init__(name=name)
        self.function = function

    def call(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("place", "kernel"),
    [
        (lambda f: f, "GPU"),
        (in_loop, "GPU"),
        (in_branch, "GPU"),
        (in_switch, "GPU"),
        (lambda f: tf.function(in_loop(in_branch(f)), autograph=False), "GPU"),
        (in_xla, "XLA-GPU"),
        (lambda f: in_loop(in_xla(in_branch(f))), "XLA-GPU"),
    ],
    ids=["plain", "loop", "branch", "switch", "nested", "xla", "loop-xla-branch"],
)
def test_a_planted_op_is_found_with_its_layer(place, kernel):
    def model(function):
        return Wrapper(place(Wrapper(function, "culprit")), "outer")

    assert findings(model(tf.tanh), MATRIX) == []
    [finding] = findings(model(cpu_only), MATRIX)
    assert (finding.op, finding.dtypes) == ("MatrixSquareRoot", ("float32",))
    assert finding.layer.startswith("outer") and finding.layer.count("outer") == 1
    assert finding.layer.split("/")[-1].startswith("culprit")
    assert str(finding) == f"MatrixSquareRoot (float32) in {finding.layer} has no {kernel} kernel"


def test_types_count():
    assert findings(lambda x: x @ x, MATRIX) == []
    [finding] = findings(lambda x: x @ x, tf.TensorSpec([4, 4], tf.int32))
    assert str(finding) == "MatMul (int32) in no layer has no GPU kernel for these types"
    assert findings(lambda x: x @ x, tf.TensorSpec([4, 4], tf.int32), xla=True) == []


def test_an_op_only_in_the_backward_pass_is_found():
    identity = tf.custom_gradient(lambda x: (x, cpu_only))
    assert findings(identity, MATRIX) == []
    assert [f.op for f in findings(lambda x: tf.gradients(identity(x), x), MATRIX)] == ["MatrixSquareRoot"]


def test_cudnn_passes_outside_xla_and_is_found_inside():
    encoder = encoders.RNNEncoder(layers=1, units=8, subsampling=1)
    encoder.build(SEQUENCES.shape)
    with graph_options(target="gpu"):
        assert findings(encoder, SEQUENCES, LENGTHS) == []
        [finding] = findings(encoder, SEQUENCES, LENGTHS, xla=True)
    assert (finding.op, finding.problem) == ("CudnnRNNV3", "has no XLA-GPU kernel")
    assert "lstm_0" in finding.layer


def test_a_planted_time_major_cudnn_call_is_found():
    def call(time_major):
        def run(x, lengths):
            state = tf.zeros([1, 1, 8])
            tensors = {"input": x, "input_h": state, "input_c": state, "params": tf.zeros([832])}
            return tf.raw_ops.CudnnRNNV3(**tensors, sequence_lengths=lengths, time_major=time_major).output

        return run

    assert findings(call(False), SEQUENCES, LENGTHS) == []
    [finding] = findings(call(True), SEQUENCES, LENGTHS)
    assert finding.op == "CudnnRNNV3" and "pass time_major=False" in finding.problem


@pytest.mark.parametrize("place", [lambda f: f, in_xla], ids=["plain", "xla"])
def test_a_planted_cpu_form_is_found_with_its_layer(place):
    def gradient(target):
        def convolve(x):
            with graph_options(target=target):
                return layers.convolve({"kernel": tf.ones([16, 4, 16])}, x)

        layer = Wrapper(place(convolve), "culprit")
        return lambda x: tf.gradients(layer(x), x)

    spec = tf.TensorSpec([2, 20, 16])
    assert findings(gradient("gpu"), spec) == []
    found = findings(gradient("cpu"), spec)
    assert {(f.op, f.problem) for f in found} == {("convolve_by_group", "is a form meant for a CPU")}
    assert len(found) <= 2 and found[0].layer.startswith("culprit")  # Each pass may have its own scope.


def test_a_function_called_both_ways_is_checked_both_ways():
    histogram = tf.function(lambda x: tf.histogram_fixed_width(x, [0.0, 1.0]))
    found = findings(lambda x: histogram(x) + in_xla(lambda y: histogram(y))(x), MATRIX)
    assert [(f.op, f.problem) for f in found] == [("HistogramFixedWidth", "has no XLA-GPU kernel")]


def test_strings_are_found_in_arguments_and_asserts():
    found = findings(lambda names: names, tf.TensorSpec([2], tf.string))
    assert "Placeholder (string) in no layer holds strings, which a GPU cannot" in map(str, found)

    def checked(x):
        tf.debugging.Assert(x[0, 0] > 0, ["not positive"])
        return x

    assert "Assert" in {f.op for f in findings(checked, MATRIX) if "strings" in f.problem}


def test_a_build_without_gpu_kernels_is_refused(monkeypatch):
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    with pytest.raises(DeviceError, match="lists no GPU kernels"):
        findings(tf.tanh, MATRIX)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (encoders.ConformerEncoder, {"dim": 8, "layers": 1, "kernel_size": 3}),
        (encoders.TransformerEncoder, {"dim": 8, "layers": 1, "subsampling_kind": "conv1d"}),
        (encoders.RNNEncoder, {"cell": "gru", "units": 8, "layers": 1, "bidirectional": True}),
        (encoders.DeepSpeechEncoder, {"units": 8}),
    ],
)
def test_encoders_and_their_gradients_pass(kind, settings):
    encoder = kind(**settings)
    encoder.build(SEQUENCES.shape)

    def gradients(x, lengths):
        with tf.GradientTape() as tape:
            y, _ = encoder(x, lengths, training=True, seed=tf.constant(1, tf.int64))
        return tape.gradient(y, encoder.trainable_weights)

    with graph_options(xla=True, target="gpu"):
        assert findings(gradients, SEQUENCES, LENGTHS) == []


LOSSES = {
    "ctc": lambda x, *targets: losses.ctc_loss(x, *targets),
    "rnnt": lambda x, *targets: losses.rnnt_loss(x[:, :, None] + x[:, None], *targets),
    "tdt": lambda x, *targets: losses.joint_rnnt_loss(
        x, x, tf.eye(16), tf.zeros(16), *targets, durations=[0, 1], activation="relu"
    ),
    "joint": lambda x, *targets: losses.joint_rnnt_loss(x, x, tf.eye(16), tf.zeros(16), *targets),
    "pruned": lambda x, *targets: losses.pruned_rnnt_loss(x, x, tf.eye(16), tf.zeros(16), x, x, *targets),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_and_their_gradients_pass(name):
    def gradient(x, labels, lengths):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = LOSSES[name](x, labels, lengths, lengths)
        return tape.gradient(loss, x)

    with graph_options(xla=True, target="gpu"):
        assert findings(gradient, SEQUENCES, tf.TensorSpec([None, None], tf.int32), LENGTHS) == []
