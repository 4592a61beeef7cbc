"""The searches of a token-and-duration transducer, against a list of every alignment."""

from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from asrkit.decoding import greedy_search, searches_for, unpack
from asrkit.decoding._greedy import MAX_LABELS_PER_FRAME
from asrkit.decoding._tdt_alignment import TDTAligner
from asrkit.decoding._tdt_beam import TDTBeamSearch
from asrkit.models import TDTHead
from asrkit.runtime import graph_options
from tests.decoding import oracles

DURATIONS = [(0, 1, 2), (1, 3)]


def head(vocab_size, durations, **settings):
    return oracles.head("tdt", vocab_size, durations=durations, loss="exact", **settings)


def lattices(tdt, frames, all_ids):
    """For each sequence, log probabilities of the tokens `[T, U + 1, V]` and of the durations."""
    lengths = list(map(len, all_ids))
    labels = tf.constant([[*ids, *[0] * (1 + max(lengths) - len(ids))] for ids in all_ids])
    predicted = tdt.predict_all(labels, tf.constant(lengths))
    logits = tdt.join_with_durations(tdt.project(frames)[None, :, None], predicted[:, None])
    return zip(*(log_softmax(part, -1) for part in logits), strict=True)


def alignments(tdt, frames, all_ids, most_per_frame):
    """For each sequence, every alignment's log probability and its labels' frames."""
    found, end = defaultdict(list), len(frames)

    def walk(ids, tokens, durations, t, total, times):
        u = len(times)
        if t == end:
            if u == len(ids):
                found[ids].append((total, times))
            return
        for step, of_step in zip(tdt.durations, durations[t, u], strict=True):
            if 0 < step <= end - t:
                walk(ids, tokens, durations, t + step, total + tokens[t, u, 0] + of_step, times)
            if u < len(ids) and t + step < end and times.count(t) < most_per_frame:
                walk(ids, tokens, durations, t + step, total + tokens[t, u, ids[u]] + of_step, (*times, t))

    for ids, lattice in zip(all_ids, lattices(tdt, frames, all_ids), strict=True):
        walk(ids, *lattice, 0, 0.0, ())
    return found


@pytest.mark.parametrize("durations", DURATIONS)
def test_greedy_search_takes_the_likeliest_token_and_duration(durations):
    tdt, (x, lengths) = head(5, durations, blank_bias=1.0), oracles.encoded([30, 0, 11, 1, 19])
    search = tf.function(lambda *inputs: tuple(greedy_search(tdt, *inputs)))
    results = unpack(search(x, lengths))
    assert sum(len(found.ids) for found in results) > 5
    for found, frames, length in zip(results, x, lengths, strict=True):
        ((tokens, steps),), frame, expected = lattices(tdt, frames, [found.ids]), 0, []
        while frame < length:
            row, step = tokens[frame, len(expected)], durations[steps[frame, len(expected)].argmax()]
            if row.argmax():
                expected.append((row.argmax(), frame, pytest.approx(row.max(), abs=1e-4)))
            full = sum(at == frame for _, at, _ in expected) == MAX_LABELS_PER_FRAME
            frame += max(step, 1) if full or not row.argmax() else step
        assert list(zip(found.ids, found.frames, found.log_probs, strict=True)) == expected


def test_a_head_that_never_moves_on_is_moved():
    tdt = head(4, (0, 1), blank_bias=-99.0)
    tdt.named_weights()["duration/bias"].assign([99.0, 0.0])
    found = unpack(greedy_search(tdt, *oracles.encoded([2, 1])))
    assert [len(each.ids) for each in found] == [2 * MAX_LABELS_PER_FRAME, MAX_LABELS_PER_FRAME]


def test_a_duration_reaches_into_the_next_chunks_of_a_stream():
    tdt, (x, lengths) = head(5, (1, 5)), oracles.encoded([24, 17])
    tdt.named_weights()["duration/bias"].assign([0.0, 1.5])
    searches = searches_for(tdt)
    state, heard, farthest = searches.first_state(2), [[], []], 0
    for start in range(0, 24, 2):
        labels, state = searches.step(x[:, start : start + 2], np.clip(lengths - start, 0, 2), state)
        farthest = max(farthest, *state["ahead"].numpy())
        for row, found in zip(heard, unpack(labels), strict=True):
            row += [(label, start + frame) for label, frame in zip(found.ids, found.frames, strict=True)]
    whole = unpack(searches.greedy(x, lengths))
    assert farthest > 2 and all(heard)
    assert heard == [list(zip(each.ids, each.frames, strict=True)) for each in whole]


@pytest.mark.parametrize("durations", DURATIONS)
def test_a_wide_beam_is_exhaustive(durations):
    tdt, (x, lengths) = head(3, durations, sharpness=1.5), oracles.encoded([3, 0, 2])
    search = TDTBeamSearch(tdt, max_labels_per_frame=2)
    exact = [
        oracles.totals(alignments(tdt, row[:n], oracles.sequences(3, 2 * n), 2))
        for row, n in zip(x, lengths, strict=True)
    ]
    for scorer in None, oracles.Pairs(3):
        for found, totals in zip(search(x, lengths, 10000, scorer), exact, strict=True):
            expected = {ids: total + (scorer.total(ids) if scorer else 0) for ids, total in totals.items()}
            assert found[0].ids == max(expected, key=expected.get)
            assert {each.ids: each.score for each in found} == pytest.approx(expected, abs=1e-4)


def test_the_loss_sums_the_alignments_that_the_searches_choose_from():
    tdt, (x, lengths) = head(3, (0, 1, 2), sigma=0.0, activation="relu"), oracles.encoded([5])
    expected = oracles.totals(alignments(tdt, x[0], [(2, 1, 1)], 9))[2, 1, 1]
    with graph_options(xla=False):
        loss = tdt(x, lengths, tf.constant([[2, 1, 1]]), tf.constant([3]))["transducer"]
    np.testing.assert_allclose(loss, [-expected], rtol=1e-5)


@pytest.mark.parametrize("durations", DURATIONS)
def test_alignment_is_the_best_of_all(durations):
    tdt, (x, _) = head(3, durations), oracles.encoded([7])
    aligner, all_ids = TDTAligner(tdt), [*oracles.sequences(3, 3), (1,) * 7]
    ways = alignments(tdt, x[0], all_ids, 9)
    for ids, (tokens, _) in zip(all_ids, lattices(tdt, x[0], all_ids), strict=True):
        found = aligner(x[0].numpy(), ids)
        if ids not in ways:
            assert found is None and tdt.exclusions(np.array(7), np.array(len(ids)), 0)[0][0]
            continue
        assert found.frames == max(ways[ids])[1]
        np.testing.assert_allclose(found.log_probs, tokens[found.frames, range(len(ids)), ids], atol=1e-5)


def test_a_narrow_band_follows_a_long_transcript():
    # This head gives the label that the frame holds, unless it has just given it. It seldom skips a frame.
    sizes = {"joint_dim": 6, "predictor_dim": 6, "context_size": 1}
    tdt = head(6, (0, 1, 2), predictor="stateless", blank_bias=4.0, activation="tanh", **sizes)
    scales = {"embedding": 1, "predictor/context/kernel": 1, "joint/predictor/kernel": -3}
    for name, scale in (scales | {"joint/encoder/kernel": 3, "output/kernel": 12}).items():
        tdt.named_weights()[name].assign(scale * np.diag([0.0, 1, 1, 1, 1, 1]))
    tdt.named_weights()["duration/kernel"].assign(np.zeros((6, 3)))
    tdt.named_weights()["duration/bias"].assign([-2.0, 0.0, -6.0])
    random = np.random.default_rng(1)
    ids, frames = 1 + np.cumsum(random.integers(1, 5, 200)) % 5, np.cumsum(random.integers(2, 7, 200))
    rows = np.zeros((frames[-1] + 3, 6), np.float32)
    rows[frames, ids] = 1
    aligner = TDTAligner(tdt)
    assert aligner(rows, ids.tolist(), band=32).frames == tuple(frames)
    assert aligner(rows[:200], ids.tolist(), band=32) is None


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"durations": (0, 2)}, "include 1"),
        ({"durations": (1, 0)}, "must rise"),
        ({"durations": (1, 2)}, "pruned loss needs the duration 0"),
        ({"monotonic": True}, "leave 0 out"),
    ],
)
def test_durations_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        TDTHead(vocab_size=4, **settings)
