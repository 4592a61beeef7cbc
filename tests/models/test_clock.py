import re
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from asrkit import layers, models
from asrkit.encoders import Encoder
from asrkit.layers import LogMel, current_clock
from asrkit.models import Head, SpeechModel
from tests import tiny


class Unchanged(Encoder):
    output_dim = 16

    def hidden_states(self, x, lengths, seed=None):
        yield x, lengths


class Timekeeper(Head):
    """Its weight `seen` holds the clock of the last update."""

    def build(self, input_shape):
        self.seen = self.add_weight(shape=(3,), initializer="zeros", trainable=False)
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, encoded, lengths, labels, label_lengths):
        if clock := current_clock():
            self.seen.assign(tf.stack(clock))
        return self.gain * tf.cast(lengths, tf.float32)


def test_fit_sets_the_clock_and_evaluation_does_not():
    head, seen = Timekeeper(vocab_size=8), []
    model = SpeechModel(frontend=LogMel(mels=16), encoder=Unchanged(), heads={"time": head})
    model.compile(keras.optimizers.SGD())
    batches = tf.data.Dataset.from_tensors(tiny.batch()).repeat(2)
    note = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(head.seen.numpy())
    )

    model.fit(batches, epochs=2, verbose=0, shuffle=False, callbacks=note)
    model.fit(batches, epochs=1, verbose=0, shuffle=False, callbacks=[note])  # It runs the same graph.
    expected = [(0, 0, 0), (1, 0, 0.25), (2, 1, 0.5), (3, 1, 0.75), (4, 0, 0), (5, 0, 0.5)]
    np.testing.assert_array_equal(seen, expected)

    model.evaluate(batches, verbose=0)
    np.testing.assert_array_equal(head.seen, expected[-1])
    assert len(model.named_weights()) == len(model.weights) == 5  # The clock is no weight.


def test_the_manuals_head_follows_a_clock_of_ones_own():
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    names = {"layers": layers, "models": models, "tf": tf}
    exec(re.search(r"class LateCTC.*?(?=```)", page, re.DOTALL)[0], names)  # noqa: S102
    head, batch = names["LateCTC"](vocab_size=8), tiny.batch(["a"], samples=3000)
    model = SpeechModel(frontend=LogMel(mels=16), encoder=Unchanged(), ctc=head)
    with layers.clock_at(layers.Clock(5, 0, 0.025)):
        early = model(batch)["loss"]
    np.testing.assert_allclose(early, 0.25 * model(batch)["loss"], rtol=1e-6)
