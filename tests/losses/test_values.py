"""The exact losses against independent oracles."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from asrkit.losses import ctc_loss, joint_rnnt_loss, rnnt_loss
from asrkit.runtime import current_options, graph_options
from tests.losses import oracles
from tests.losses.oracles import by_row, log_softmax, make_batch, with_gradients

pytestmark = pytest.mark.usefixtures("target")


@pytest.fixture(params=[0, 2, oracles.V - 1, -1])
def blank(request, target):
    """Each blank is a program of its own, so only the usual one is compiled."""
    with graph_options(target=target, xla=current_options().xla if request.param == 0 else False):
        yield request.param


def test_transducer_losses_sum_over_every_alignment(blank):
    joint, targets = make_batch(oracles.JOINT, blank=blank)
    logits = oracles.joint_logits(*joint)
    expected = by_row(oracles.transducer_by_enumeration, log_softmax(np.float64(logits)), *targets, blank)
    assert_allclose(rnnt_loss(logits, *targets, blank), expected, rtol=1e-5)
    assert_allclose(joint_rnnt_loss(*joint, *targets, blank=blank), expected, rtol=1e-5)


def test_transducer_gradient_is_that_of_the_enumeration():
    (logits,), targets = make_batch(["BTPV"])
    _, (gradient,) = with_gradients(rnnt_loss, [logits], targets)
    labels, row = targets[0][1, :2], np.float64(logits[1, :4, :3])
    for index in np.ndindex(row.shape):
        step = np.zeros_like(row)
        step[index] = 1e-6
        up, down = (oracles.transducer_by_enumeration(log_softmax(row + s), labels, 0) for s in (step, -step))
        assert gradient.numpy()[1][index] == pytest.approx((up - down) / 2e-6, abs=1e-5)


def test_ctc_sums_over_every_alignment(blank):
    (logits,), (labels, frames, counts) = make_batch(["BTV"], blank=blank)
    labels[0], labels[1] = [1, 3, 3, 4], [4, 4, 1, 1]  # The first row has just the frames it needs.
    targets = labels, frames, counts
    expected = by_row(
        oracles.ctc_by_enumeration, log_softmax(np.float64(logits)), *targets, blank % oracles.V
    )
    assert_allclose(ctc_loss(logits, *targets, blank), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "layout", "frames"), [(ctc_loss, "BTV", [5, 4, 3, 1, 0]), (rnnt_loss, "BTPV", [5, 0, 0, 0, 0])]
)
def test_too_few_frames_give_infinity_and_no_gradient(loss, layout, frames):
    scores, (labels, frames, counts) = make_batch([layout], frames=frames, counts=[2, 4, 3, 2, 1])
    labels[1], labels[2] = [1, 2, 2, 3], [1, 1, 2, 0]
    value, (gradient,) = with_gradients(loss, scores, (labels, frames, counts))
    assert np.isfinite(value[0])
    assert np.isposinf(value[1:]).all()
    assert gradient.numpy()[0].any()
    assert not gradient.numpy()[1:].any()


def test_ctc_matches_tensorflow_on_long_utterances():
    scores, targets = make_batch(["BTV"], frames=[300, 211, 90], counts=[60, 31, 1], T=300, U=60, V=12)

    def reference(logits, labels, frames, counts):
        sparse = tf.sparse.from_dense(tf.cast(labels * (np.arange(60) < counts[:, None]), tf.int32))
        return tf.nn.ctc_loss(sparse, logits, None, np.int32(frames), logits_time_major=False, blank_index=0)

    value, (gradient,) = with_gradients(ctc_loss, scores, targets)
    expected, (expected_gradient,) = with_gradients(reference, [np.float64(scores[0])], targets)
    assert_allclose(value, expected, rtol=1e-5)
    assert_allclose(gradient, expected_gradient, atol=2e-4)


def test_tokens_ruled_out_with_minus_infinity():
    (logits,), (labels, frames, counts) = make_batch(["BTPV"])
    logits[0, :2, :, 1:] = -np.inf
    value, (gradient,) = with_gradients(rnnt_loss, [logits], (labels, frames, counts))
    expected = oracles.transducer_by_enumeration(log_softmax(np.float64(logits[0])), labels[0], 0)
    assert value[0].numpy() == pytest.approx(expected, rel=1e-5)
    assert np.isfinite(gradient).all()


def test_joint_loss_in_many_pieces_equals_the_whole(target):
    scores, targets = make_batch(oracles.JOINT, frames=[70, 45, 0], counts=[30, 22, 0], T=70, U=30)

    def whole(encoded, predicted, kernel, bias, *targets):
        return rnnt_loss(tf.tanh(encoded[:, :, None] + predicted[:, None]) @ kernel + bias, *targets)

    with graph_options(target=target, xla=False):
        actual = with_gradients(joint_rnnt_loss, scores, targets)
        expected = with_gradients(whole, scores, targets)
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert_allclose(got, wanted, rtol=2e-4, atol=2e-4)
