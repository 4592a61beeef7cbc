import numpy as np
import pytest
from scipy.special import log_softmax

from asrkit.decoding._alignment import TransducerAligner, align_ctc
from tests.decoding import oracles


@pytest.mark.parametrize("seed", range(3))
def test_ctc_alignment_is_the_best_of_all(seed):
    log_probs = log_softmax(np.random.default_rng(seed).normal(size=(6, 3)), -1)
    alignments = oracles.ctc_alignments(log_probs)
    for ids in oracles.sequences(3, 5):
        found = align_ctc(log_probs, ids, 0)
        if ids not in alignments:
            assert found is None
            continue
        assert found.frames == max(alignments[ids])[1]
        assert found.log_probs == tuple(
            log_probs[t, label] for t, label in zip(found.frames, ids, strict=True)
        )


@pytest.mark.parametrize("name", ["lstm_transducer", "monotonic_transducer"])
def test_transducer_alignment_is_the_best_of_all(name):
    head, (x, _) = oracles.head(name, 3), oracles.encoded([18])
    aligner = TransducerAligner(head)
    for ids, ways in oracles.transducer_alignments(head, x[0], [(), (2,), (1, 1), (2, 1, 2)], 9).items():
        assert aligner(x[0].numpy(), ids).frames == max(ways)[1]


def spoken(count, seed, repeats=True):
    """Labels from 1 to 5, their frames, and a one-hot row for each frame."""
    random = np.random.default_rng(seed)
    ids = 1 + np.cumsum(random.integers(0 if repeats else 1, 5, count)) % 5
    frames = np.cumsum(random.integers(2, 7, count))
    path = np.zeros(frames[-1] + 3, int)
    path[frames] = ids
    return ids.tolist(), tuple(frames.tolist()), np.eye(6, dtype=np.float32)[path]


def test_a_narrow_band_follows_a_long_ctc_transcript():
    ids, frames, rows = spoken(500, 0)
    assert align_ctc(log_softmax(6 * rows, -1), ids, 0, band=64).frames == frames
    assert align_ctc(log_softmax(6 * rows[:300], -1), ids, 0, band=64) is None


def test_a_narrow_band_follows_a_long_transducer_transcript():
    # This head gives the label that the frame holds, unless it has just given it.
    head = oracles.head(
        "stateless_transducer", 6, joint_dim=6, predictor_dim=6, context_size=1, blank_bias=4.0
    )
    scales = {"embedding": 1, "predictor/context/kernel": 1, "joint/predictor/kernel": -3}
    for name, scale in (scales | {"joint/encoder/kernel": 3, "output/kernel": 8}).items():
        head.named_weights()[name].assign(scale * np.diag([0.0, 1, 1, 1, 1, 1]))
    aligner, (ids, frames, rows) = TransducerAligner(head), spoken(200, 1, repeats=False)
    assert aligner(rows, ids, band=32).frames == frames
    assert aligner(rows[:200], ids, band=32) is None
