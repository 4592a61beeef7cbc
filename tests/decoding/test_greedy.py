import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from asrkit.decoding import greedy_search, unpack
from asrkit.decoding._greedy import MAX_LABELS_PER_FRAME
from asrkit.runtime import audit, can_audit, graph_options
from tests.decoding import oracles

LENGTHS = [30, 0, 11, 1, 19]
TRANSDUCERS = ["lstm_transducer", "gru_transducer", "stateless_transducer", "monotonic_transducer"]
DECODERS = ["las", "gru_las", "transformer"]


class Searcher(tf.Module):
    def __init__(self, head):
        self.weights = [weight.value for weight in head.weights]
        signature = tf.TensorSpec([None, None, oracles.DIM]), tf.TensorSpec([None], tf.int32)
        self.run = tf.function(lambda x, n: tuple(greedy_search(head, x, n)), input_signature=signature)


def search(head, x, lengths):
    return unpack(Searcher(head).run(x, lengths))


def test_ctc_collapses_the_best_path():
    head, (x, lengths) = oracles.head("ctc", 3), oracles.encoded(LENGTHS)
    for found, row, length in zip(
        search(head, x, lengths), log_softmax(head.logits(x), -1), lengths, strict=True
    ):
        runs = [next(run) for label, run in itertools.groupby(range(length), row.argmax(1).item) if label]
        assert found.frames == tuple(runs)
        assert found.ids == tuple(row[runs].argmax(1))
        np.testing.assert_allclose(found.log_probs, row[runs].max(1), atol=1e-5)


@pytest.mark.parametrize(("name", "blank_bias"), list(zip(TRANSDUCERS, [2.0, 4.0, 3.0, 2.0], strict=True)))
def test_transducer_walks_the_lattice_frame_by_frame(name, blank_bias):
    head, (x, lengths) = oracles.head(name, 5, blank_bias=blank_bias), oracles.encoded(LENGTHS)
    results = search(head, x, lengths)
    assert sum(len(found.ids) for found in results) > 5
    for found, frames, length in zip(results, x, lengths, strict=True):
        lattice, steps = oracles.lattices(head, frames, [found.ids])[0], []
        for frame in range(length):
            for _ in range(1 if head.monotonic else MAX_LABELS_PER_FRAME):
                row = lattice[frame, len(steps)]
                if row.argmax() == 0:
                    break
                steps.append((row.argmax(), frame, pytest.approx(row.max(), abs=1e-4)))
        assert list(zip(found.ids, found.frames, found.log_probs, strict=True)) == steps


@pytest.mark.parametrize("name", DECODERS)
def test_attention_takes_the_best_label_until_the_end(name):
    head, (x, lengths) = oracles.head(name, 5, seed=3), oracles.encoded([7, 0, 3, 5])
    results = search(head, x, lengths)
    assert any(found.ids for found in results)
    assert results[1].ids == ()
    for row in (0, 2, 3):
        ids, limit = results[row].ids, 2 * lengths[row] + 10
        best = oracles.attention_log_probs(head, x[row, : lengths[row]], [ids])[0].argmax(1)
        assert tuple(best[: min(limit, len(ids) + 1)]) == (*ids, head.end)[:limit]


def test_a_head_that_never_stops_is_stopped():
    x, lengths = oracles.encoded([3, 1])
    transducer = search(oracles.head("stateless_transducer", 4, blank_bias=-99.0), x, lengths)
    assert [len(found.ids) for found in transducer] == [3 * MAX_LABELS_PER_FRAME, MAX_LABELS_PER_FRAME]
    attention = search(oracles.head("gru_las", 4, blank_bias=-99.0), x, lengths)
    assert [len(found.ids) for found in attention] == [16, 12]


@pytest.mark.parametrize("name", ["ctc", "lstm_transducer", "transformer"])
def test_a_search_survives_a_saved_model(name, tmp_path):
    searcher = Searcher(oracles.head(name, 5, seed=3))
    tf.saved_model.save(searcher, tmp_path)
    reloaded = tf.saved_model.load(tmp_path)
    for lengths in [4], [2, 9, 0]:
        inputs = oracles.encoded(lengths)
        assert [x.ids for x in unpack(reloaded.run(*inputs))] == [
            x.ids for x in unpack(searcher.run(*inputs))
        ]


@pytest.mark.parametrize("name", ["lstm_transducer", "stateless_transducer", "tdt", "gru_las", "transformer"])
def test_a_gpu_takes_several_turns_at_a_time_and_finds_the_same(name):
    head, (x, lengths) = oracles.head(name, 5, seed=3), oracles.encoded(LENGTHS)
    expected = search(head, x, lengths)
    with graph_options(target="gpu"):
        graph = Searcher(head).run.get_concrete_function()
    assert unpack(graph(x, lengths)) == expected and any(each.ids for each in expected)
    assert not can_audit() or audit(graph) == []
