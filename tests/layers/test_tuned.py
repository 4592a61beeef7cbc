"""The tuned forms and their written-out gradients agree with the plain ones, which TensorFlow derives."""

import keras
import librosa
import numpy as np
import pytest
import tensorflow as tf

from asrkit.encoders import ConformerEncoder
from asrkit.layers import LogMel, TransformerBlock, convolve, learning, power_spectrogram
from asrkit.layers._tuned import attention as tuned_attention
from asrkit.runtime import graph_options
from tests import tiny


@pytest.mark.parametrize(
    ("frames", "settings", "recompute", "target"),
    [
        (45, {"kernel_size": 5}, False, "cpu"),
        (30, {"kernel_size": 4, "causal": True}, True, "cpu"),
        (3, {"kernel_size": 7}, False, "cpu"),
        (45, {"kernel_size": 4, "causal": True}, False, "gpu"),
    ],
)
def test_compiled_conformer_has_the_gradients_of_the_plain_one(frames, settings, recompute, target):
    keras.utils.set_random_seed(0)
    encoder = ConformerEncoder(dim=8, layers=1, heads=2, dropout=0.0, left_context=1, **settings)
    encoder.build((None, None, 12))
    features, lengths = tf.random.normal([3, frames, 12]), tf.constant([frames, frames // 2, 0])
    options = {"chunk_size": 2} if encoder.causal else {}
    upstream = tf.random.normal([3, encoder.output_lengths(frames), 8])

    def gradients(features):
        with tf.GradientTape() as tape:
            tape.watch(features)
            encoded, _ = encoder(features, lengths, training=True, **options)
        return tape.gradient(encoded, [features, *(w.value for w in encoder.trainable_weights)], upstream)

    expected = gradients(features)
    with graph_options(xla=True, target=target, recompute=recompute):
        found = tf.function(gradients, [tf.TensorSpec([None, None, 12])], autograph=False)(features)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)


def test_a_transformer_block_for_a_gpu_keeps_no_attention_weights_and_has_the_plain_gradients():
    keras.utils.set_random_seed(0)
    block, x, lengths = TransformerBlock(heads=2, dropout=0.0), tf.random.normal([3, 11, 8]), [11, 5, 0]
    block.build(x.shape)
    upstream = tf.random.normal(x.shape)

    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, _ = block(x, tf.constant(lengths), training=True)
        return tape.gradient(y, [x, *(w.value for w in block.trainable_weights)], upstream)

    def graph(target):
        with graph_options(xla=True, target=target):
            return tf.function(gradients, autograph=False).get_concrete_function(x)

    def shapes(function):
        return {tuple(y.shape) for op in function.graph.get_operations() for y in op.outputs if y.shape}

    for_gpu = graph("gpu")
    assert (3, 2, 11, 11) in shapes(graph("cpu")) - shapes(for_gpu)
    for found, expected in zip(for_gpu(x), gradients(x), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("queries", "mask_rows", "bias_rows"), [(11, 1, 11), (11, 11, 1), (1, 1, None), (16, None, None)]
)
def test_a_gpu_pads_half_precision_attention_to_whole_tiles_and_gives_the_same(queries, mask_rows, bias_rows):
    shapes = [[2, 2, queries, 4], [2, 2, 13, 4], [2, 2, 13, 4]] + (
        [[2, 1, bias_rows, 13]] if bias_rows else []
    )
    inputs = [tf.random.stateless_normal(shape, [0, seed]) for seed, shape in enumerate(shapes)]
    mask = tf.random.stateless_uniform([2, 1, mask_rows, 13], [0, 0]) < 0.7 if mask_rows else None

    def both_passes(*inputs):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = tuned_attention.attend(*inputs[:3], mask, inputs[3] if bias_rows else None)
            loss = tf.sin(y)
        return [y, *tape.gradient(loss, inputs)]

    with graph_options(target="gpu"):
        halves = [tf.cast(x, tf.float16) for x in inputs]
        function = tf.function(both_passes, autograph=False).get_concrete_function(*halves)
    products = [op.outputs[0].shape for op in function.graph.get_operations() if "MatMul" in op.type]
    assert {shape[2] for shape in products} <= {8, 16}
    for found, expected in zip(function(*halves), both_passes(*inputs), strict=True):
        np.testing.assert_allclose(found, expected, atol=3e-2)


def test_a_grouped_convolution_is_one_op_for_a_gpu_and_equals_the_cpus():
    x, kernel = tf.random.stateless_normal([2, 21, 6], [0, 0]), tf.random.stateless_normal([16, 2, 6], [0, 1])

    def run(x, kernel):
        y = convolve({"kernel": kernel}, x, padding=(8, 7))
        return y, *tf.gradients(y, [x, kernel], tf.sin(y))

    with graph_options(target="gpu"):  # Only XLA has this op's gradient on a CPU.
        for_gpu = tf.function(run, jit_compile=True, autograph=False).get_concrete_function(x, kernel)
    assert [op.type for op in for_gpu.graph.get_operations()].count("Conv2D") == 1
    with graph_options(target="cpu"):
        expected = tf.function(run, autograph=False)(x, kernel)
    for found, wanted in zip(for_gpu(x, kernel), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_the_power_spectrogram_matches_librosa_and_takes_no_product_on_a_gpu(target):
    audio = tf.constant(tiny.speech("ab"))
    with graph_options(target=target):
        graph = tf.function(power_spectrogram).get_concrete_function(audio[None], 400, 160)
    expected = np.abs(librosa.stft(np.float64(audio), n_fft=400, hop_length=160, center=False)).T ** 2
    np.testing.assert_allclose(graph(audio[None])[0], expected, rtol=1e-2, atol=1e-6)
    assert any(op.type == "MatMul" for op in graph.graph.get_operations()) == (target == "cpu")


def test_the_features_that_a_cpu_trains_on_are_those_of_inference():
    frontend, batch = LogMel(mels=16), tiny.batch(rows=4, garbage=True)
    expected, _ = frontend(batch.audio, batch.audio_lengths)
    with graph_options(target="cpu"), learning({}, []):
        graph = tf.function(frontend.call, autograph=False).get_concrete_function(*batch[:2])
    assert any("mel_power" in op.name for op in graph.graph.get_operations())
    np.testing.assert_allclose(graph(*batch[:2])[0], expected, atol=1e-3)
