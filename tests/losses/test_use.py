"""Bad arguments, Keras, and the ways that training code calls a loss."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from asrkit.losses import CTCLoss, RNNTLoss, ctc_loss, pruned_rnnt_loss, rnnt_loss
from tests.losses.oracles import PRUNED, both_pruned_terms, make_batch, with_gradients


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros((1, 3, 4))}, r"logits must have the shape \[B, T, U\+1, V\]"),
        ({"logits": np.zeros((1, 3, 2, 4))}, "labels .* and logits .* disagree on the number of label"),
        ({"logits": np.zeros((1, 0, 3, 4))}, "has no frames"),
        ({"logits": np.zeros((1, 3, 3, 4), int)}, "logits must hold floating-point numbers"),
        ({"labels": [[1.0, 2.0]]}, "labels must hold integers"),
        ({"labels": [[1, 4]]}, r"labels\[0, 1\] is 4"),
        ({"labels": [[1, 2**32 + 1]]}, r"labels\[0, 1\] is 4294967297"),
        ({"labels": [[-1, 2]]}, r"labels\[0, 0\] is -1"),
        ({"blank": 2}, r"not the blank \(2\)"),
        ({"blank": 4}, "blank is 4"),
        ({"logit_lengths": [3, 3]}, "disagree on the batch size"),
        ({"logit_lengths": [4]}, r"logit_lengths\[0\] is 4, but must be from 0 to 3"),
        ({"label_lengths": [-1]}, r"label_lengths\[0\] is -1"),
    ],
)
def test_bad_arguments_are_named(change, message):
    good = {"logits": np.zeros((1, 3, 3, 4)), "labels": [[1, 2]], "logit_lengths": [3], "label_lengths": [2]}
    with pytest.raises(ValueError, match=message):
        rnnt_loss(**good | change)


@pytest.mark.parametrize("option", [{"band_width": 1}, {"band_width": 2.5}, {"label_only_scale": 1.5}])
def test_bad_pruning_options_are_named(option):
    scores, targets = make_batch(PRUNED)
    with pytest.raises(ValueError, match=next(iter(option))):
        pruned_rnnt_loss(*scores, *targets, **option)


def test_plain_lists_with_no_labels():
    assert_allclose(ctc_loss([[[0.0, 0.0]] * 3], [[]], [3], [0]), [3 * np.log(2)], rtol=1e-6)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_tape_outside_the_users_function(jit_compile):
    scores, targets = make_batch(PRUNED)
    function = tf.function(both_pruned_terms, jit_compile=jit_compile)
    actual, expected = (with_gradients(loss, scores, targets) for loss in (function, both_pruned_terms))
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("wrapper", "loss", "layout"), [(CTCLoss, ctc_loss, "BTV"), (RNNTLoss, rnnt_loss, "BTPV")]
)
def test_keras_wrappers(wrapper, loss, layout):
    (logits,), (labels, frames, counts) = make_batch([layout], blank=2, counts=[2, 2, 0, 1, 0])
    copy = keras.losses.deserialize(keras.losses.serialize(wrapper(blank=2, reduction=None)))
    expected = loss(logits, labels, frames, counts, 2)
    assert_allclose(copy((labels, counts), (logits, frames)), expected)
    assert_allclose(wrapper(blank=2)((labels, counts), (logits, frames)), np.mean(expected), rtol=1e-6)
    for filler in (2, -1):
        padded = np.where(np.arange(4) < counts[:, None], labels, filler)
        assert_allclose(copy(padded, logits), loss(logits, labels, [5] * 5, counts, 2))


def test_model_fit_and_reload(tmp_path):
    (features,), (labels, _, _) = make_batch(["BTV"], U=2)
    model = keras.Sequential([keras.Input((None, 6)), keras.layers.Dense(6)])
    model.compile(keras.optimizers.SGD(0.1), CTCLoss())
    history = model.fit(features, labels, epochs=5, verbose=0).history["loss"]
    assert history[-1] < 0.9 * history[0]
    model.save(tmp_path / "model.keras")
    assert isinstance(keras.saving.load_model(tmp_path / "model.keras").loss, CTCLoss)
