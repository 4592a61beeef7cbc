import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from asrkit.decoding import greedy_search, unpack
from asrkit.decoding._attention_beam import AttentionBeamSearch
from asrkit.decoding._ctc_beam import ctc_beam_search
from asrkit.decoding._ctc_prefix import CTCPrefixScorer
from asrkit.decoding._transducer_beam import TransducerBeamSearch
from tests.decoding import oracles

SCORERS = [None, oracles.Pairs(3)]


def random_log_probs(frames, seed, vocab_size=3):
    return log_softmax(1.5 * np.random.default_rng(seed).normal(size=(frames, vocab_size)), -1)


def with_bonus(scores, scorer):
    return {ids: score + (scorer.total(ids) if scorer else 0) for ids, score in scores.items()}


def assert_exhaustive(found, expected):
    assert found[0].ids == max(expected, key=expected.get)
    assert {each.ids: each.score for each in found} == pytest.approx(expected, abs=1e-4)
    assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)


@pytest.mark.parametrize("scorer", SCORERS)
@pytest.mark.parametrize("frames", [0, 1, 4, 6])
def test_a_wide_ctc_beam_is_exhaustive(frames, scorer):
    log_probs = random_log_probs(frames, frames)
    expected = with_bonus(oracles.totals(oracles.ctc_alignments(log_probs)), scorer)
    assert_exhaustive(ctc_beam_search(log_probs, 0, 200, scorer), expected)


def test_the_ctc_beam_sums_paths_that_greedy_search_does_not():
    log_probs = np.log([[0.6, 0.4], [0.6, 0.4]])
    assert [(each.ids, each.score) for each in ctc_beam_search(log_probs, 0, 2)] == [
        ((1,), pytest.approx(np.log(0.64))),
        ((), pytest.approx(np.log(0.36))),
    ]


def test_the_ctc_beam_times_a_label_at_its_peak_and_not_at_its_first_hint():
    log_probs = np.log([[0.99, 0.01], [0.99, 0.01], [0.1, 0.9], [0.3, 0.7], [0.99, 0.01]])
    assert ctc_beam_search(log_probs, 0, 4)[0].frames == (2,)


@pytest.mark.parametrize("name", ["lstm_transducer", "stateless_transducer", "monotonic_transducer"])
def test_a_wide_transducer_beam_is_exhaustive(name):
    head, (x, lengths) = oracles.head(name, 3, sharpness=1.5), oracles.encoded([3, 0, 2])
    search = TransducerBeamSearch(head, max_labels_per_frame=2)
    exact = [
        oracles.totals(oracles.transducer_alignments(head, row[:n], oracles.sequences(3, 2 * n), 2))
        for row, n in zip(x, lengths, strict=True)
    ]
    for scorer in SCORERS:
        for found, expected in zip(search(x, lengths, 1000, scorer), exact, strict=True):
            assert_exhaustive(found, with_bonus(expected, scorer))


def test_ctc_prefix_scores_sum_over_all_continuations():
    log_probs = random_log_probs(5, 1)
    exact, scorer = oracles.totals(oracles.ctc_alignments(log_probs)), CTCPrefixScorer(log_probs, 0)
    for ids in oracles.sequences(3, 4):
        prefix = scorer.start()
        for label in ids:
            beginning, prefix = scorer.beginning(prefix, label), scorer.extend(prefix, label)
        assert scorer.whole(prefix) == pytest.approx(exact.get(ids, -np.inf))
        if ids:
            continuations = [score for other, score in exact.items() if other[: len(ids)] == ids]
            assert beginning == pytest.approx(logsumexp([-np.inf, *continuations]))


@pytest.mark.parametrize("name", ["las", "transformer"])
def test_a_wide_attention_beam_is_exhaustive(name):
    head, (x, lengths) = oracles.head(name, 3, sharpness=1.5), oracles.encoded([2, 4, 3])
    head.max_labels = lambda frames: frames
    search, ctc = AttentionBeamSearch(head, oracles.DIM), [random_log_probs(n, n) for n in lengths]
    exact = []
    for row, n in zip(x, lengths, strict=True):
        all_ids = oracles.sequences(3, n)
        tables = zip(all_ids, oracles.attention_log_probs(head, row[:n], all_ids), strict=True)
        exact.append({ids: table[range(len(ids) + 1), [*ids, 0]].sum() for ids, table in tables})

    for scorer, weight in (None, 0.0), (SCORERS[1], 0.0), (SCORERS[1], 0.3):
        results = search(x, lengths, 40, scorer, [CTCPrefixScorer(rows, 0) for rows in ctc], weight)
        for found, scores, rows in zip(results, exact, ctc, strict=True):
            if weight:
                by_ctc = oracles.totals(oracles.ctc_alignments(rows))
                scores = {ids: (1 - weight) * scores[ids] + weight * by_ctc[ids] for ids in by_ctc}
            assert_exhaustive(
                found, {ids: s / (len(ids) + 1) for ids, s in with_bonus(scores, scorer).items()}
            )


@pytest.mark.parametrize("name", ["lstm_transducer", "monotonic_transducer", "las", "transformer"])
def test_beam_one_is_greedy_and_batch_mates_change_no_beam(name):
    is_transducer = name.endswith("transducer")
    head = oracles.head(name, 6, seed=3, blank_bias=2.0 if is_transducer else 0.0)
    search = TransducerBeamSearch(head) if is_transducer else AttentionBeamSearch(head, oracles.DIM)
    x, lengths = oracles.encoded([9, 0, 3, 12])
    greedy = unpack(tf.function(greedy_search, autograph=False)(head, x, tf.constant(lengths)))
    assert sum(len(each.ids) for each in greedy) > 5
    for (found,), expected in zip(search(x, lengths, 1), greedy, strict=True):
        assert found.ids == expected.ids
        assert (found.frames or None) == (expected.frames or None)
        assert found.log_probs == pytest.approx(expected.log_probs, abs=1e-4)

    together = search(x, lengths, 3)
    for row in 0, 2:
        (alone,) = search(x[row : row + 1, : lengths[row]], lengths[row : row + 1], 3)
        assert len(alone) == 3
        assert {a.ids: a.score for a in alone} == pytest.approx(
            {b.ids: b.score for b in together[row]}, abs=1e-4
        )
