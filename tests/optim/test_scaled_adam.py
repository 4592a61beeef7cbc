"""ScaledAdam and Eden against 250 steps of icefall's."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.config import OptimizerSettings
from asrkit.layers import Clock
from asrkit.optim import LearningRate, Optimizer, Stack, make_rule
from tests.zipformer import reference

SETTINGS = OptimizerSettings(
    name="scaled_adam", lr=0.045, schedule="eden", lr_batches=100, warmup_steps=20, clip_norm=None
)
STACKS = (("matrix", "twin"), ("bias",), ("scalar",))


def stepper(tensors, settings=SETTINGS):
    rule = make_rule(settings)
    stacks = [Stack(x, tensors[f"{x[0]}/before"].shape[1:], (1.0,) * len(x), False, rule) for x in STACKS]
    optimizer = Optimizer(stacks, rule.clipping(settings.clip_norm), settings, 0)
    state = optimizer.new_state()

    @tf.function(jit_compile=True, autograph=False)
    def step(weights, gradients, lr, go):
        norm = tf.linalg.global_norm(gradients)
        return optimizer.step(state, weights, gradients, norm=norm, lr=lr, go=go)[0]

    def advance(weights, index, go=True):
        lr = tf.constant(tensors["lr"][index], tf.float32)
        return step(weights, stacked(tensors, "gradient", index), lr, tf.constant(go))

    return optimizer, state, advance


def stacked(tensors, kind, index):
    return [tf.stack([tensors[f"{name}/{kind}"][index] for name in names]) for names in STACKS]


def test_eden_gives_icefalls_rates():
    rate = LearningRate(SETTINGS, 250)
    found = [rate(Clock(step, step // 50)) for step in range(250)]
    np.testing.assert_allclose(found, reference("scaled_adam")[1]["lr"], rtol=1e-6)


def test_it_follows_icefalls_steps_through_a_skipped_update_and_a_restart():
    _, tensors = reference("scaled_adam")
    (optimizer, state, advance), weights = stepper(tensors), stacked(tensors, "before", 0)
    for index in range(249):
        if index == 37:
            weights = advance(weights, 0, go=False)
        if index == 110:  # Between two steps of the sizes, and two estimates of the median.
            arrays = optimizer.arrays(state)
            optimizer, state, advance = stepper(tensors)
            optimizer.restore(state, arrays, None)
        weights = advance(weights, index)
        for found, wanted in zip(weights, stacked(tensors, "before", index + 1), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4, err_msg=f"step {index}")


@pytest.mark.parametrize("change", [{"clipping_scale": None}, {"clip_norm": 1.0}])
def test_each_kind_of_clipping_changes_the_steps(change):
    _, tensors = reference("scaled_adam")
    _, _, advance = stepper(tensors, SETTINGS.model_copy(update=change))
    weights = stacked(tensors, "before", 0)
    for index in range(80):
        weights = advance(weights, index)
    assert np.abs(weights[0] - stacked(tensors, "before", 80)[0]).max() > 1e-3


def test_a_trained_weight_beyond_the_largest_size_is_not_shrunk_to_it():
    rule, weights = make_rule(SETTINGS), tf.fill([1, 8], 11.0)
    slots = rule.initial_state(["scale"], (8,))
    for count in range(1, 41):
        gradient = tf.random.stateless_normal([1, 8], [count, 0])
        weights, slots = rule.step(
            gradient, slots, weights=weights, count=tf.constant(float(count)), names=["scale"], lr=1e-3
        )
    np.testing.assert_allclose(weights, 11.0, rtol=0.05)
