"""Searches by enumeration, through the heads' whole-sequence methods and not their steps."""

import itertools
from collections import defaultdict

import keras
import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from asrkit.models import PARTS
from tests import tiny

DIM = 6


def head(name, vocab_size, *, seed=0, sharpness=3.0, blank_bias=0.0, **settings):
    """A head with random weights, sharp enough that its choices depend on its input."""
    keras.utils.set_random_seed(seed)
    part, own = tiny.HEADS[name]
    own = own | settings
    layer = PARTS[part][own.pop("type")](vocab_size=vocab_size, **own)
    layer.build((None, None, DIM))
    weights = layer.named_weights()
    weights["output/kernel"].assign(weights["output/kernel"] * sharpness)
    weights["output/bias"].assign(blank_bias * np.eye(vocab_size)[0])
    return layer


def encoded(lengths, seed=0):
    """Random frames, in the padding too."""
    x = np.random.default_rng(seed).normal(size=(len(lengths), max(lengths), DIM))
    return tf.constant(x, tf.float32), np.array(lengths, np.int32)


class Pairs:
    """A scorer with a bonus for each pair of neighbouring labels. 0 stands for both ends."""

    def __init__(self, vocab_size):
        self.table = np.random.default_rng(5).normal(size=(vocab_size, vocab_size))

    def start(self):
        return 0

    def extend(self, state, token):
        return self.table[state, token], token

    def finish(self, state):
        return self.table[state, 0]

    def total(self, ids):
        return sum(self.table[pair] for pair in itertools.pairwise((0, *ids, 0)))


def sequences(vocab_size, longest):
    return [ids for n in range(longest + 1) for ids in itertools.product(range(1, vocab_size), repeat=n)]


def _padded(all_ids):
    longest = max(1, *map(len, all_ids))
    return tf.constant([[*ids, *[0] * (longest - len(ids))] for ids in all_ids])


def ctc_alignments(log_probs):
    """For each label sequence, every alignment's log probability and the frames where its labels begin."""
    found = defaultdict(list)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        frames = tuple(t for t, label in enumerate(path) if label and (t == 0 or label != path[t - 1]))
        found[tuple(path[t] for t in frames)].append((log_probs[range(len(path)), path].sum(), frames))
    return found


def totals(alignments):
    return {ids: logsumexp([log_prob for log_prob, _ in ways]) for ids, ways in alignments.items()}


def lattices(transducer, frames, all_ids):
    """Log probabilities `[N, T, U + 1, V]` for one utterance's `[T, D]`."""
    predicted = transducer.predict_all(_padded(all_ids), tf.constant(list(map(len, all_ids))))
    return log_softmax(transducer.join(transducer.project(frames)[None, :, None], predicted[:, None]), -1)


def transducer_alignments(transducer, frames, all_ids, most_per_frame):
    found = defaultdict(list)
    for ids, lattice in zip(all_ids, lattices(transducer, frames, all_ids), strict=True):
        for times in itertools.combinations_with_replacement(range(len(lattice)), len(ids)):
            if all(times.count(t) <= (1 if transducer.monotonic else most_per_frame) for t in times):
                blank_frames = [t for t in range(len(lattice)) if not (transducer.monotonic and t in times)]
                labels = sum(lattice[t, u, ids[u]] for u, t in enumerate(times))
                blanks = sum(lattice[t, sum(s <= t for s in times), 0] for t in blank_frames)
                found[ids].append((labels + blanks, times))
    return found


def attention_log_probs(decoder, frames, all_ids):
    """`[N, U + 1, V]` for one utterance's `[T, D]`."""
    count = len(all_ids)
    logits = decoder.logits(
        tf.tile(frames[None], [count, 1, 1]), tf.fill([count], len(frames)), _padded(all_ids)
    )
    return log_softmax(logits, -1)
