"""Slow, plain float64 versions of the losses, and batches to try them on."""

import itertools

import numpy as np
import tensorflow as tf

from asrkit import losses

# Rows: full, padded, an empty target, more labels than frames, a filler.
FRAMES, COUNTS = np.array([5, 4, 3, 1, 0]), np.array([4, 2, 0, 3, 0])
T, U, V, J = 5, 4, 6, 3
DURATIONS = (0, 1, 3)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def transducer_by_enumeration(log_probs, labels, blank, allowed=lambda t, u: True):
    """-log of the sum over every order of one row's labels and blanks; log_probs is [T, U+1, V]."""
    frames, paths = len(log_probs), [-np.inf]
    if frames == 0:
        return np.inf if len(labels) else 0.0
    moves = frames + len(labels)
    for emitting in itertools.combinations(range(moves - 1), len(labels)):
        t, u, score = 0, 0, 0.0
        for move in range(moves):
            score += log_probs[t, u, labels[u] if move in emitting else blank] if allowed(t, u) else -np.inf
            t, u = (t, u + 1) if move in emitting else (t + 1, u)
        paths.append(score)
    return -np.logaddexp.reduce(paths)


def tdt_by_enumeration(
    token_log_probs, duration_log_probs, labels, durations, blank, allowed=lambda t, u: True
):
    """-log of the sum over every sequence of one row's (token, duration) pairs, each walked to its end."""
    frames = len(token_log_probs)

    def paths(t, u):
        if t >= frames or not allowed(t, u):
            return
        for duration, log_prob in zip(durations, duration_log_probs[t, u], strict=True):
            if u < len(labels):
                score = token_log_probs[t, u, labels[u]] + log_prob
                yield from (score + rest for rest in paths(t + duration, u + 1))
            if duration:
                score = token_log_probs[t, u, blank] + log_prob
                if (t + duration, u) == (frames, len(labels)):
                    yield score
                yield from (score + rest for rest in paths(t + duration, u))

    return 0.0 if frames == len(labels) == 0 else -np.logaddexp.reduce([-np.inf, *paths(0, 0)])


def ctc_by_enumeration(log_probs, labels, blank):
    """-log of the sum over every string of one row's frames that collapses to its labels."""
    paths = [-np.inf]
    for path in itertools.product({blank, *labels}, repeat=len(log_probs)):
        if [token for token, _ in itertools.groupby(path) if token != blank] == list(labels):
            paths.append(sum(log_probs[t, token] for t, token in enumerate(path)))
    return -np.logaddexp.reduce(paths)


def by_row(oracle, log_probs, labels, frames, counts, blank):
    rows = zip(log_probs, labels, frames, counts, strict=True)
    return np.array([oracle(row[:t], tokens[:u], blank) for row, tokens, t, u in rows])


def joint_logits(encoded, predicted, kernel, bias):
    return np.tanh(encoded[:, :, None] + predicted[:, None]) @ kernel + bias


def simple_log_probs(encoded, predicted, label_only_scale):
    both = log_softmax(encoded[:, :, None] + predicted[:, None])
    return (1 - label_only_scale) * both + label_only_scale * log_softmax(predicted)[:, None]


def make_batch(axes, *, seed=0, blank=0, frames=FRAMES, counts=COUNTS, **sizes):
    """Random scores with the given axes ("P" is U+1), and (labels, frames, counts)."""
    sizes = {"B": len(frames), "T": T, "U": U, "V": V, "J": J, "D": len(DURATIONS)} | sizes
    sizes["P"] = sizes["U"] + 1
    random = np.random.default_rng(seed)
    scores = [random.normal(size=[sizes[axis] for axis in layout]).astype(np.float32) for layout in axes]
    labels = random.choice(np.delete(np.arange(sizes["V"]), blank), (sizes["B"], sizes["U"]))
    return scores, (labels, np.array(frames), np.array(counts))


def padding_of(layout, shape, frames, counts):
    padding = np.zeros(shape, bool)
    for axis, lengths in (("T", frames), ("P", counts + 1)):
        if axis in layout:
            index = np.indices(shape)
            padding |= index[layout.index(axis)] >= lengths[index[0]]
    return padding


def with_gradients(loss, scores, targets, weights=1.0, **options):
    """A loss's value, and the gradients of its weighted sum."""
    scores = [tf.convert_to_tensor(score) for score in scores]
    with tf.GradientTape() as tape:
        tape.watch(scores)
        value = loss(*scores, *targets, **options)
        total = tf.reduce_sum(value * weights)
    return value, tape.gradient(total, scores)


def both_pruned_terms(*arguments, **options):
    """With a band of 3, the fourth standard row falls back, and the first is really pruned."""
    simple, pruned = losses.pruned_rnnt_loss(*arguments, band_width=3, label_only_scale=0.25, **options)
    return 0.5 * simple + pruned


def tdt(*arguments):
    return losses.tdt_loss(*arguments, DURATIONS, sigma=0.05)


JOINT = ["BTJ", "BPJ", "JV", "V"]
PRUNED = [*JOINT, "BTV", "BPV"]
LOSSES = {
    "ctc": (losses.ctc_loss, ["BTV"]),
    "rnnt": (losses.rnnt_loss, ["BTPV"]),
    "tdt": (tdt, ["BTPV", "BTPD"]),
    "joint": (losses.joint_rnnt_loss, JOINT),
    "pruned": (both_pruned_terms, PRUNED),
}
