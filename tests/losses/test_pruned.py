import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings, strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from asrkit.losses import band_covers, joint_rnnt_loss, pruned_rnnt_loss, rnnt_loss
from asrkit.runtime._compilation import graph_options
from tests.losses import oracles
from tests.losses.oracles import PRUNED, by_row, make_batch, with_gradients


@pytest.fixture(autouse=True)
def without_xla(target):
    """Quicker for one call on each shape; test_every_loss.py shows that XLA gives the same."""
    with graph_options(xla=False, target=target):
        yield


def term(name):
    return lambda *arguments, **options: getattr(pruned_rnnt_loss(*arguments, **options), name)


@pytest.mark.parametrize(("blank", "smoothing"), [(0, 0.0), (3, 0.25), (-1, 1.0)])
def test_simple_term_sums_over_every_alignment(blank, smoothing):
    scores, targets = make_batch(PRUNED, blank=blank)
    log_probs = oracles.simple_log_probs(np.float64(scores[4]), np.float64(scores[5]), smoothing)
    simple, _ = pruned_rnnt_loss(*scores, *targets, blank=blank, label_only_scale=smoothing)
    assert_allclose(simple, by_row(oracles.transducer_by_enumeration, log_probs, *targets, blank), rtol=1e-5)


def test_simple_term_survives_sides_that_disagree_sharply():
    scores, targets = make_batch(PRUNED)
    scores[4][..., 1] += 300
    scores[5][..., 2] += 300

    def written_out(encoded, predicted, *targets):
        return rnnt_loss(encoded[:, :, None] + predicted[:, None], *targets)

    value, gradients = with_gradients(term("simple"), scores, targets)
    expected, expected_gradients = with_gradients(written_out, scores[4:], targets)
    assert_allclose(value, expected, rtol=1e-5)
    for got, wanted in zip(gradients[4:], expected_gradients, strict=True):
        assert_allclose(got, wanted, atol=2e-3)

    extreme = with_gradients(term("simple"), [*scores[:4], scores[4] * 1e4, scores[5] * 1e4], targets)
    assert all(np.isfinite(x).all() for x in tf.nest.flatten(extreme))


@pytest.mark.parametrize(("width", "blank"), [(5, 0), (8, 2)])
def test_a_band_over_the_whole_lattice_gives_the_exact_loss(width, blank):
    scores, targets = make_batch(PRUNED, blank=blank)
    value, gradients = with_gradients(term("pruned"), scores, targets, band_width=width, blank=blank)
    exact, exact_gradients = with_gradients(joint_rnnt_loss, scores[:4], targets, blank=blank)
    for got, wanted in zip([value, *gradients[:4]], [exact, *exact_gradients], strict=True):
        assert_allclose(got, wanted, atol=1e-5)


def test_pruned_term_sums_over_the_alignments_in_its_band():
    scores, (labels, frames, counts) = make_batch(PRUNED, frames=[6], counts=[6], T=6, U=6)
    # The simple joiner is sure that frame t emits label t.
    labels[0] = 1 + np.arange(6) % 5
    scores[4][0], scores[5][0] = (
        30 * np.eye(6)[labels[0]],
        30 * np.eye(6)[[*labels[0], 0]] + 45 * np.eye(6)[0],
    )
    log_probs = oracles.log_softmax(np.float64(oracles.joint_logits(*scores[:4])))[0]
    expected = oracles.transducer_by_enumeration(
        log_probs, labels[0], 0, allowed=lambda t, u: min(t, 4) <= u < min(t, 4) + 3
    )
    assert_allclose(pruned_rnnt_loss(*scores, labels, frames, counts, band_width=3).pruned, expected, 1e-5)


@pytest.mark.parametrize("width", [2, 5])
def test_any_row_gets_a_bound_that_padding_cannot_change(width):
    sizes = {"J": oracles.J, "V": oracles.V}
    floats = [tf.TensorSpec([sizes.get(axis) for axis in layout]) for layout in PRUNED]
    integers = [tf.TensorSpec([None] * rank, tf.int64) for rank in (2, 1, 1)]

    @tf.function(input_signature=floats + integers)
    def pruned(*arguments):
        return pruned_rnnt_loss(*arguments, band_width=width, fallback=False).pruned[0]

    exact = tf.function(lambda *arguments: joint_rnnt_loss(*arguments), floats[:4] + integers)

    @settings(derandomize=True, deadline=None, max_examples=60, database=None)
    @given(st.integers(1, 12), st.integers(0, 14), st.sampled_from([0.0, 1.0, 30.0]), st.integers(0, 99))
    def check(frames, count, sharpness, seed):
        scores, targets = make_batch(PRUNED, seed=seed, frames=[frames, 13], counts=[count, 15], T=13, U=15)
        scores[4:] = [sharpness * score for score in scores[4:]]
        value = pruned(*scores, *targets).numpy()
        assert np.isfinite(value) == band_covers(frames, count, width)
        assert value >= exact(*scores[:4], *targets)[0] * (1 - 1e-6)

        labels, *lengths = (x[:1] for x in targets)
        cut = [x[:1, :size] for x, size in zip(scores[:2] + scores[4:], [frames, count + 1] * 2, strict=True)]
        assert_allclose(pruned(*cut[:2], *scores[2:4], *cut[2:], labels[:, :count], *lengths), value, 1e-5)

    check()


def test_only_the_uncovered_row_falls_back():
    scores, targets = make_batch(PRUNED)
    assert_array_equal(band_covers(*targets[1:], 3), [True, True, True, False, True])
    pruned = pruned_rnnt_loss(*scores, *targets, band_width=3).pruned.numpy()
    bare, gradients = with_gradients(term("pruned"), scores, targets, band_width=3, fallback=False)
    exact = joint_rnnt_loss(*scores[:4], *targets).numpy()

    assert pruned[3] == pytest.approx(exact[3])
    assert pruned[0] > exact[0] + 1e-3
    assert_array_equal(bare, np.where(np.arange(5) == 3, np.inf, pruned))
    assert not gradients[0].numpy()[3].any()


def test_without_the_fallback_the_graph_has_no_branch_to_wait_for():
    scores, targets = make_batch(PRUNED)

    def ops(fallback):
        function = tf.function(lambda: with_gradients(term("pruned"), scores, targets, fallback=fallback))
        return {op.type for op in function.get_concrete_function().graph.get_operations()}

    branches = {"If", "StatelessIf"}
    assert branches & ops(True) and not branches & ops(False)
