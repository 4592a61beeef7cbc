"""The token-and-duration transducer's loss, from logits and from the joint."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from asrkit.losses import joint_rnnt_loss, pruned_rnnt_loss, tdt_loss
from asrkit.runtime import graph_options
from tests.losses.oracles import (
    DURATIONS,
    JOINT,
    V,
    log_softmax,
    make_batch,
    tdt_by_enumeration,
    with_gradients,
)

LOGITS = ["BTPV", "BTPD"]
WIDE_JOINT = [*JOINT[:2], "JW", "W"]  # W is V + D.


@pytest.fixture(autouse=True)
def without_xla():
    with graph_options(xla=False):
        yield


def enumerated(tokens, steps, labels, frames, counts, durations, blank=0, sigma=0.0, **options):
    rows = zip(
        log_softmax(np.float64(tokens)) - sigma,
        log_softmax(np.float64(steps)),
        labels,
        frames,
        counts,
        strict=True,
    )
    return [tdt_by_enumeration(a[:t], b[:t], y[:u], durations, blank, **options) for a, b, y, t, u in rows]


@pytest.mark.parametrize(
    ("durations", "blank", "sigma"),
    [([0, 1, 2, 3, 4], 0, 0.0), ([4, 0, 1], -1, 0.05), ([1, 2], 2, 0.0), ([0, 2], 0, 0.0)],
)
def test_it_sums_over_every_alignment(target, durations, blank, sigma):
    scores, targets = make_batch(LOGITS, blank=blank, D=len(durations))
    with graph_options(xla=False, target=target):
        value, gradients = with_gradients(tdt_loss, scores, (*targets, durations, blank, sigma))
    expected = enumerated(*scores, *targets, durations, blank, sigma)
    assert_allclose(value, expected, rtol=1e-5)
    assert np.isinf(expected).any() == (not {0, 1} <= set(durations))
    assert not any(gradient.numpy()[np.isinf(expected)].any() for gradient in gradients)


def test_its_gradient_is_that_of_the_enumeration():
    scores, targets = make_batch(LOGITS, frames=[4], counts=[2], T=4, U=2, V=3)
    _, gradients = with_gradients(tdt_loss, scores, (*targets, DURATIONS))
    for which, gradient in enumerate(gradients):
        for index in np.ndindex(*gradient.shape):
            steps = [np.zeros(score.shape) for score in scores]
            steps[which][index] = 1e-6
            up, down = (
                enumerated(
                    *(x + sign * step for x, step in zip(scores, steps, strict=True)), *targets, DURATIONS
                )[0]
                for sign in (1, -1)
            )
            assert gradient.numpy()[index] == pytest.approx((up - down) / 2e-6, abs=1e-5)


def test_it_matches_transformers(target):
    golden = dict(np.load(Path(__file__).with_name("golden_tdt.npz")))  # See transformers_oracle.py.
    expected = [golden.pop(name) for name in ("loss", "of_tokens", "of_durations")]
    scores = [golden.pop(name) for name in ("token_logits", "duration_logits")]
    with graph_options(xla=False, target=target):
        value, gradients = with_gradients(tdt_loss, scores, (), **golden)
    for found, wanted in zip([value, *gradients], expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_the_joint_and_a_band_over_everything_give_the_loss_of_the_whole_logits(activation):
    scores, targets = make_batch([*WIDE_JOINT, "BTV", "BPV"], blank=-1, W=V + len(DURATIONS))
    options = {"durations": DURATIONS, "sigma": 0.05, "blank": -1}

    def whole(encoded, predicted, kernel, bias, *targets):
        logits = getattr(tf.nn, activation)(encoded[:, :, None] + predicted[:, None]) @ kernel + bias
        return tdt_loss(logits[..., :V], logits[..., V:], *targets, **options)

    def pruned(*arguments):
        return pruned_rnnt_loss(*arguments, activation=activation, **options).pruned

    expected = tf.nest.flatten(with_gradients(whole, scores[:4], targets))
    exact = with_gradients(joint_rnnt_loss, scores[:4], targets, activation=activation, **options)
    for found in (exact, with_gradients(pruned, scores, targets)):
        for got, wanted in zip(tf.nest.flatten(found)[:5], expected, strict=True):
            assert_allclose(got, wanted, atol=1e-5)


def test_a_narrow_band_sums_over_its_own_alignments_and_an_uncovered_row_falls_back():
    axes = [*WIDE_JOINT, "BTV", "BPV"]
    scores, (labels, *lengths) = make_batch(
        axes, frames=[6, 1], counts=[6, 3], T=6, U=6, W=V + len(DURATIONS)
    )
    # The simple joiner is sure that frame t emits label t.
    labels[0] = 1 + np.arange(6) % 5
    scores[4][0] = 30 * np.eye(6)[labels[0]]
    scores[5][0] = 30 * np.eye(6)[[*labels[0], 0]] + 45 * np.eye(6)[0]
    logits = np.tanh(scores[0][:, :, None] + scores[1][:, None]) @ scores[2] + scores[3]
    arguments = logits[..., :V], logits[..., V:], labels, *lengths, DURATIONS
    in_band = enumerated(*arguments, allowed=lambda t, u: min(t, 4) <= u < min(t, 4) + 3)
    exact = enumerated(*arguments)
    loss = tf.function(lambda *tensors: pruned_rnnt_loss(*tensors, band_width=3, durations=DURATIONS))
    found = loss(*scores, labels, *lengths).pruned
    assert in_band[0] > exact[0] + 0.1
    assert_allclose(found, [in_band[0], exact[1]], rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"durations": [0, 1]},
            r"duration_logits .* and durations = \[0, 1\] disagree on the number of durations",
        ),
        ({"durations": []}, "at least one above 0"),
        ({"durations": [0]}, "at least one above 0"),
        ({"durations": [0, 1, 1]}, "different whole numbers"),
        ({"durations": [0, 1, 2.5]}, "different whole numbers"),
        ({"durations": [-1, 0, 1]}, "none negative"),
        ({"durations": 3}, "must list"),
        ({"sigma": -0.1}, "sigma is -0.1"),
    ],
)
def test_bad_arguments_are_named(change, message):
    scores, targets = make_batch(LOGITS)
    with pytest.raises(ValueError, match=message):
        tdt_loss(*scores, *targets, **{"durations": DURATIONS} | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"durations": [1, 2]}, "needs 0 and 1"),
        ({"durations": [0, 1], "monotonic": True}, "leave 0 out"),
        ({"durations": [0, 1]}, "disagree on the vocabulary size"),
        ({"sigma": 0.1}, "give durations too"),
        ({"activation": "gelu"}, "activation must be one of"),
    ],
)
def test_bad_options_of_the_joint_are_named(options, message):
    scores, targets = make_batch([*JOINT, "BTV", "BPV"])
    with pytest.raises(ValueError, match=message):
        pruned_rnnt_loss(*scores, *targets, **options)
