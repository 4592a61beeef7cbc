"""What a rule, a clipping, a schedule and a layer are told in an update."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit import layers
from asrkit.encoders import Encoder
from asrkit.models import CTCHead, SpeechModel, build_model
from asrkit.store import weight_values
from asrkit.training import Clipping, Schedule, UpdateRule
from tests import tiny
from tests.updates import make_updater

PLAIN = {"lr": 0.01, "schedule": "constant", "warmup_steps": 0}


class ToTheLastNorm(Clipping):
    def initial_state(self):
        return {"last": tf.constant(1.0)}

    def __call__(self, norm, state, **_):
        return state["last"] / norm, {"last": norm}


class ByTensor(UpdateRule):
    """Steps biases alone, and keeps one number for each weight."""

    def initial_state(self, names, shape):
        return {"size": tf.zeros([len(names)])}

    def clipping(self, limit):
        return ToTheLastNorm(limit)

    def direction(self, gradient, slots, *, names, **_):
        is_bias = np.float32([name.endswith("bias") for name in names]).reshape(
            [-1] + [1] * (gradient.shape.rank - 1)
        )
        return is_bias * gradient, {"size": tf.norm(tf.reshape(gradient, [len(names), -1]), axis=1)}


class ByEpoch(Schedule):
    def at(self, clock, warmup_steps, total_steps):
        return 1 / (1 + clock.epoch)


class Timed(Encoder):
    output_dim = 8

    def build(self, input_shape):
        self.add_dense("output", input_shape[-1], self.output_dim)

    def hidden_states(self, x, lengths, seed=None):
        if clock := layers.current_clock():
            self.add_loss(tf.fill(tf.shape(lengths), 100 * clock.step + 10 * clock.epoch + clock.share))
        yield layers.dense(self.params()["output"], x), lengths


def test_a_rule_sees_names_and_its_state_and_its_clippings_are_stored():
    settings, batch = PLAIN | {"name": f"{__name__}:ByTensor"}, tiny.batch()
    with make_updater("transformer", "ctc", optimizer=settings) as updater:
        before = weight_values(updater.model)
        first = updater.update([[batch]], 0).metrics["gradient_norm"]
        moved = {name for name, x in weight_values(updater.model).items() if (x != before[name]).any()}
        assert moved and all(name.endswith("bias") for name in moved)
        state = updater.state()
        updater.update([[batch]], 1)
        sizes = [x for name, x in updater.state().items() if name.startswith("size/")]
        assert np.linalg.norm(sizes) == pytest.approx(first, rel=1e-4) and state["clipping/last"] == first
        updater.restore(state)
        np.testing.assert_equal(updater.state(), state)


def test_the_clock_reaches_the_schedule_and_the_layers():
    def build():
        keras.utils.set_random_seed(0)
        return SpeechModel(frontend=layers.LogMel(mels=16), encoder=Timed(), ctc=CTCHead(vocab_size=8))

    settings = {"optimizer": PLAIN | {"schedule": f"{__name__}:ByEpoch"}, "train": {"max_steps": 4}}
    with make_updater(build=build, **settings) as updater:
        metrics = updater.update([[tiny.batch(["ab"])]], 2, 3).metrics
    assert (metrics["added"], metrics["lr"]) == pytest.approx((230.5 / 3, 0.01 / 4))


def test_each_layer_learns_at_a_share_of_the_rate_above_it():
    def build():
        spec = tiny.spec("transformer", "ctc")
        return build_model(spec | {"encoder": spec["encoder"] | {"layers": 2}})

    with make_updater(
        build=build, optimizer=PLAIN | {"name": "adam"}, finetune={"layer_decay": 0.5}
    ) as updater:
        before = weight_values(updater.model)
        outcome = updater.update([[tiny.batch()]], 0)
        steps = {name: x - before[name] for name, x in weight_values(updater.model).items()}
        norms = updater.block_norms(outcome)
    # Adam's first step is the rate itself.
    parts = "ctc", "encoder/norm", "encoder/block_1", "encoder/block_0", "encoder/subsampling"
    largest = [max(np.abs(x).max() for name, x in steps.items() if name.startswith(part)) for part in parts]
    assert largest == pytest.approx([0.01, 0.01, 0.005, 0.0025, 0.00125], rel=1e-3)
    squares = sum(np.sum(x**2) for name, x in steps.items() if name.startswith("encoder/block_1/"))
    assert norms["update_norm/encoder/block_1"] == pytest.approx(squares**0.5, rel=1e-3)
    gradients = [x for name, x in norms.items() if name.startswith("gradient_norm/")]
    assert np.linalg.norm(gradients) == pytest.approx(outcome.metrics["gradient_norm"], rel=1e-4)
