"""The monotonic transducer's losses and searches, against a list of all its alignments."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf

from asrkit.decoding import greedy_search, unpack
from asrkit.decoding._alignment import TransducerAligner
from asrkit.decoding._transducer_beam import TransducerBeamSearch
from asrkit.losses import joint_rnnt_loss, pruned_rnnt_loss
from asrkit.runtime import graph_options
from tests.decoding import oracles as searches
from tests.losses import oracles


def alignments(lattice, labels):
    """Each choice of frames for the labels, with its log-probability under `[T, U+1, V]`."""
    for frames in itertools.combinations(range(len(lattice)), len(labels)):
        positions = np.searchsorted(frames, np.arange(len(lattice)))
        yield sum(lattice[t, u, labels[u] if t in frames else 0] for t, u in enumerate(positions)), frames


def by_enumeration(scores, targets):
    def loss(lattice, labels, blank):
        return -np.logaddexp.reduce([-np.inf, *(score for score, _ in alignments(lattice, labels))])

    return oracles.by_row(loss, oracles.log_softmax(oracles.joint_logits(*scores[:4])), *targets, 0)


def test_the_exact_loss_and_its_gradient_match_enumeration():
    scores, targets = oracles.make_batch(oracles.JOINT)
    with graph_options(xla=True):
        found, gradients = oracles.with_gradients(joint_rnnt_loss, scores, targets, monotonic=True)
    np.testing.assert_allclose(found, by_enumeration(scores, targets), rtol=1e-5)
    assert found[3] == np.inf  # Three labels in one frame.

    directions = oracles.make_batch(oracles.JOINT, seed=1)[0]
    moved = [
        [s + size * d.astype(float) for s, d in zip(scores, directions, strict=True)]
        for size in (1e-5, -1e-5)
    ]
    ahead, behind = (by_enumeration(each, targets)[:3].sum() for each in moved)
    slope = sum(np.sum(g * d) for g, d in zip(gradients, directions, strict=True))
    assert slope == pytest.approx((ahead - behind) / 2e-5, rel=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_the_pruned_loss_is_finite_never_below_the_exact_one_and_equal_in_a_full_band(seed):
    scores, targets = oracles.make_batch(
        oracles.PRUNED, seed=seed, frames=[8, 6, 7, 1], counts=[5, 6, 0, 1], T=8, U=6
    )
    scores[4:] = [4 * score for score in scores[4:]]
    narrow, full = (pruned_rnnt_loss(*scores, *targets, band_width=w, monotonic=True).pruned for w in (2, 7))
    np.testing.assert_allclose(full, by_enumeration(scores, targets), rtol=1e-5)
    assert np.isfinite(narrow).all() and (narrow >= full - 1e-4).numpy().all() and narrow[0] > full[0]


def test_the_searches_give_one_label_a_frame_and_agree_with_enumeration():
    head, (x, lengths) = searches.head("monotonic_transducer", 3, sharpness=1.5), searches.encoded([4])
    sequences, ways = list(searches.sequences(3, 4)), defaultdict(list)
    lattices = dict(zip(sequences, searches.lattices(head, x[0], sequences), strict=True))
    for ids, lattice in lattices.items():
        ways[ids] = list(alignments(lattice[:4], ids))

    found = TransducerBeamSearch(head)(x, lengths, 100)[0]
    totals = {ids: np.logaddexp.reduce([score for score, _ in each]) for ids, each in ways.items()}
    assert {each.ids: each.score for each in found} == pytest.approx(totals, abs=1e-4)
    assert TransducerAligner(head)(x[0].numpy(), (2, 2)).frames == max(ways[2, 2])[1]

    greedy = ()
    for frame in range(4):
        label = int(lattices[greedy][frame, len(greedy)].argmax())
        greedy += (label,) * (label != 0)
    assert greedy and unpack(greedy_search(head, x, tf.constant(lengths)))[0].ids == greedy
