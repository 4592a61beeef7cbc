"""The gradients written out for compiled graphs agree with TensorFlow's own."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.encoders import ConformerEncoder
from asrkit.runtime import graph_options


@pytest.mark.parametrize(
    ("frames", "settings", "recompute"),
    [
        (45, {"kernel_size": 5}, False),
        (30, {"kernel_size": 4, "causal": True}, True),
        (3, {"kernel_size": 7}, False),
    ],
)
def test_compiled_conformer_has_the_gradients_of_the_plain_one(frames, settings, recompute):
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
    with graph_options(xla=True, target="cpu", recompute=recompute):
        found = tf.function(gradients, [tf.TensorSpec([None, None, 12])], autograph=False)(features)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-4)
