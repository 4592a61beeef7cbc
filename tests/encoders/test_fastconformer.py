"""Limited attention and packed frames, against full attention over a padded batch."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.encoders import FastConformerEncoder, _fastconformer
from asrkit.layers import ConformerContext, zero_padding

LENGTHS = np.array([203, 0, 90, 5], np.int32)
FEATURES = np.random.default_rng(0).normal(size=(4, 203, 10)).astype(np.float32)
FEATURES[np.arange(203) >= LENGTHS[:, None]] = np.nan


def make_encoder(context):
    keras.utils.set_random_seed(0)
    encoder = FastConformerEncoder(
        dim=8, layers=2, heads=2, kernel_size=5, attention_context=context, dropout=0
    )
    encoder.build((None, None, 10))
    return encoder


def behind_a_mask(encoder, context):
    x, lengths = encoder.subsampling(FEATURES, LENGTHS)
    frames = np.arange(x.shape[1])
    around = ConformerContext.of(x, lengths, tf.constant(abs(frames[:, None] - frames) <= context))
    for block in encoder.blocks:
        x = block.transform(x, around, None)
    return zero_padding(x, lengths)


@pytest.mark.parametrize("context", [1, 4, 13, 99])
@pytest.mark.parametrize("training", [False, True])
def test_chunks_and_spans_give_what_a_mask_does(context, training, monkeypatch):
    monkeypatch.setattr(_fastconformer, "_SPAN", 16)
    encoder = make_encoder(context)
    found, lengths = encoder(FEATURES, LENGTHS, training=training)
    assert lengths.numpy().tolist() == [26, 0, 12, 1]
    np.testing.assert_allclose(found, behind_a_mask(encoder, context), atol=2e-5)


def test_one_graph_serves_every_length(monkeypatch):
    monkeypatch.setattr(_fastconformer, "_SPAN", 16)
    encoder = make_encoder(3)
    signature = tf.TensorSpec([None, None, 10]), tf.TensorSpec([None], tf.int32)
    graph, expected = (
        tf.function(encoder.call, input_signature=signature, autograph=False),
        behind_a_mask(encoder, 3),
    )
    np.testing.assert_allclose(graph(FEATURES, LENGTHS)[0], expected, atol=2e-5)
    np.testing.assert_allclose(graph(FEATURES[3:, :5], LENGTHS[3:])[0], expected[3:, :1], atol=2e-5)


def test_no_tensor_grows_with_the_square_of_the_length():
    encoder = make_encoder(3)

    def largest(frames):
        run = tf.function(lambda x: encoder(x, tf.constant([frames]), training=True), autograph=False)
        graph = run.get_concrete_function(tf.TensorSpec([1, frames, 10])).graph
        sizes = [
            x.shape.num_elements()
            for op in graph.get_operations()
            for x in op.outputs
            if op.type == "Softmax"
        ]
        return max(sizes)

    assert largest(48000) == 2 * largest(24000)


def test_packed_frames_give_what_padded_ones_do_and_no_row_reaches_another():
    encoder = make_encoder(None)
    signature = tf.TensorSpec([None, None, 10]), tf.TensorSpec([None], tf.int32)
    graph = tf.function(lambda *inputs: encoder.call(*inputs, packed=True)[0], signature, autograph=False)
    expected = behind_a_mask(encoder, 99)
    np.testing.assert_allclose(graph(FEATURES, LENGTHS), expected, atol=2e-5)
    np.testing.assert_array_equal(graph(FEATURES[1:2], LENGTHS[1:2]), expected[1:2])  # No real frame at all.
    assert any(op.type == "GatherNd" for op in graph.get_concrete_function().graph.get_operations())

    spoiled = FEATURES.copy()
    spoiled[0] = np.nan
    np.testing.assert_allclose(graph(spoiled, LENGTHS)[1:], expected[1:], atol=2e-5)
