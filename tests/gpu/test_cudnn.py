import numpy as np
import pytest
import tensorflow as tf

from asrkit.layers import RNN
from asrkit.runtime import graph_options

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_full_and_then_a_ragged_batch_give_what_the_plain_scan_does(devices, cell):
    """TensorFlow caches cuDNN's descriptors by shape, and a full batch must not spoil the next one's."""
    layer = RNN(cell=cell, units=16, bidirectional=True)
    x = tf.random.stateless_normal([4, 9, 8], [0, 0])
    layer.build(x.shape)

    def both_passes(lengths, target):
        with graph_options(target=target, xla=False), tf.GradientTape() as tape:
            tape.watch(x)
            y, _ = layer(x, lengths, training=True)
            loss = tf.reduce_sum(tf.sin(y))
        return [y, *tape.gradient(loss, [x, *layer.trainable_weights])]

    on_device = tf.function(lambda lengths: both_passes(lengths, devices.kind))
    for lengths in map(tf.constant, ([9, 9, 9, 9], [9, 4, 1, 0], [9, 9, 9, 9])):
        with tf.device("CPU"):
            expected = both_passes(lengths, "cpu")
        with tf.device(devices.kind):
            found = on_device(lengths)
        for ours, plain in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, plain, rtol=2e-2, atol=2e-2)  # TF32 keeps ten bits.
