"""The balancer and the whitener, whose gradients are in closed form, against autodiff of their penalties."""

import numpy as np
import pytest
import tensorflow as tf

from asrkit.encoders._zipformer._gradient_rules import balance, keep_within, whiten

RANDOM = np.random.default_rng(0)


def gradient_of(function, x, upstream=None):
    x = tf.constant(x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x, None if upstream is None else tf.constant(upstream, y.dtype)).numpy()


def test_the_balancer_adds_its_penalties_gradient_for_each_utterance_alone():
    means, sizes = np.array([0, 3, -3, 0, 0, 9]), np.array([1, 1, 1, 0.01, 30, 3])
    x = (RANDOM.normal(size=(2, 200, 6)) * sizes + means).astype(np.float32)
    upstream, mask = RANDOM.normal(size=x.shape), np.arange(200) < np.array([[200], [90]])
    upstream[~mask], x[~mask] = 0, 1e4
    limits = {"positive": (0.3, 0.7), "magnitude": (0.2, 4.0)}
    found = gradient_of(lambda x: balance(x, tf.constant(mask), strength=0.04, **limits), x, upstream)

    bounds = np.arctanh(2 * np.array([0.3, 0.7]) - 1) / (np.sqrt(np.pi) * np.log(2))

    def penalty(x):
        offset = tf.reduce_mean(x, 0) / tf.math.reduce_std(x, 0)
        size = tf.sqrt(tf.reduce_mean(x**2, 0) * 2 / np.pi)
        of_offset = tf.abs(offset - tf.clip_by_value(offset, *bounds))
        return of_offset + tf.abs(tf.math.log(tf.clip_by_value(size, 0.2, 4.0) / size))

    for row, length in enumerate(mask.sum(1)):
        push, own = gradient_of(penalty, x[row, :length].astype(np.float64)), upstream[row, :length]
        push /= np.sqrt(np.mean(push**2, 0)) + 1e-30
        assert not push[:, 0].any() and push[:, 1:].any(0).all()
        np.testing.assert_allclose(found[row, :length], own + 0.04 * np.abs(own) * push, atol=1e-4)
    assert not found[~mask].any()


def test_a_constant_channel_gets_a_bounded_push():
    x, mask = np.full((1, 50, 3), [0, 7.1, -1e-3], np.float32), tf.ones([1, 50], tf.bool)
    rule = {"positive": (0.3, 0.7), "magnitude": (0.2, 4.0), "strength": 0.04}
    assert np.abs(gradient_of(lambda x: balance(x, mask, **rule), x, np.ones_like(x)) - 1).max() <= 0.05


def whiteness(x):
    eigenvalues = np.linalg.eigvalsh(np.cov(x.T))
    return np.mean(eigenvalues**2) / np.mean(eigenvalues) ** 2


@pytest.mark.parametrize(("share_of_truth", "acts"), [(0.8, True), (1.25, False)])
def test_the_whitener_acts_above_its_limit_along_the_ratios_gradient(share_of_truth, acts):
    x = (RANDOM.normal(size=(2000, 8)) * [5, 2, 1, 1, 1, 1, 1, 1] + 3).astype(np.float32)
    upstream, mask, limit = RANDOM.normal(size=x.shape), tf.ones([1, 2000], tf.bool), whiteness(x)
    found = gradient_of(
        lambda x: whiten(x[None, None], mask, limit=share_of_truth * limit, strength=0.01)[0, 0], x, upstream
    )
    added = found - upstream
    assert np.linalg.norm(added) / np.linalg.norm(upstream) == pytest.approx(0.01 * acts, abs=1e-5)
    if acts:

        def ratio(frames):
            covariance = tf.matmul(frames, frames, transpose_a=True)
            return tf.reduce_sum(covariance**2) / tf.linalg.trace(covariance) ** 2

        wanted = gradient_of(ratio, (x - x.mean(0))[::4])
        assert np.corrcoef(added[::4].ravel(), wanted.ravel())[0, 1] > 0.99
        assert whiteness(x - 100 * added) < limit


def test_few_white_frames_of_many_channels_are_left_alone():
    x = RANDOM.normal(size=(1, 1, 60, 512)).astype(
        np.float32
    )  # Their own covariance has a ratio of about 10.
    found = gradient_of(lambda x: whiten(x, tf.ones([1, 60], tf.bool), limit=4.0, strength=0.01), x, x)
    np.testing.assert_array_equal(found, x)


def test_a_weight_outside_its_range_is_led_back_by_every_row():
    upstream = np.array([[[1.0, 1.0, 1.0]], [[-1.0, -1.0, -1.0]]])
    found = gradient_of(lambda x: keep_within(x, 2, 0.2, 1.0), np.float32([0.1, 0.5, 1.5]), upstream)
    np.testing.assert_allclose(found, [-1.2, 0, 1.2], atol=1e-6)
