"""Forced alignment: the likeliest way for a CTC or transducer head to give known labels.

Only a band of the lattice around the best path so far is kept, so the work grows with the audio alone and not
with audio times text. A transcript that fits in the band is aligned exactly.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from asrkit.decoding._labels import Decoded
from asrkit.models import TransducerHead

_BLOCK = 16  # Frames between moves of the band.


def _recentre(scores: np.ndarray, first: int, size: int) -> tuple[np.ndarray, int]:
    """Slide the band, which begins at `first` of `size` places, forwards until its best entry is central."""
    shift = max(0, min(int(scores.argmax()) - len(scores) // 2, size - len(scores) - first))
    return np.concatenate([scores[shift:], np.full(shift, -np.inf)]), first + shift


def align_ctc(log_probs: np.ndarray, ids: Sequence[int], blank: int, *, band: int = 2048) -> Decoded | None:
    """Place `ids` in the frames of `[T, V]`. Gives `None` if no path reaches the last of them."""
    states = np.full(2 * len(ids) + 1, blank)
    states[1::2] = ids
    skip_costs = np.full(len(states), -np.inf)
    skip_costs[2:][states[2:] != states[:-2]] = 0.0
    width = min(band, len(states))
    moves, firsts = np.empty((len(log_probs), width), np.int8), []
    scores, first = np.concatenate([[0.0], np.full(width - 1, -np.inf)]), 0
    ways = np.full((3, width), -np.inf)  # Stay, step, or skip a blank.
    for frame, row in enumerate(log_probs):
        if frame % _BLOCK == 0:
            scores, first = _recentre(scores, first, len(states))
        ways[0], ways[1, 1:], ways[2, 2:] = (
            scores,
            scores[:-1],
            scores[:-2] + skip_costs[first + 2 : first + width],
        )
        moves[frame], scores = ways.argmax(0), ways.max(0) + row[states[first : first + width]]
        firsts.append(first)
    if first + width < len(states) or scores[-2:].max() == -np.inf:
        return None

    state, frames = len(states) - 1 - int(scores[:-3:-1].argmax()), [0] * len(ids)
    for frame in reversed(range(len(log_probs))):
        if state % 2:
            frames[state // 2] = frame
        state -= moves.item(frame, state - firsts[frame])
    return Decoded(tuple(ids), tuple(log_probs[frames, list(ids)].tolist()), tuple(frames))


class TransducerAligner:
    """Places labels in the frames of an encoder's output."""

    def __init__(self, head: TransducerHead) -> None:
        self._head = head

        def score(projected: tf.Tensor, predicted: tf.Tensor, following: tf.Tensor) -> tuple[tf.Tensor, ...]:
            """The log probabilities `[T, U]` of the blank, and of the label that follows each position."""
            log_probs = tf.nn.log_softmax(head.join(projected[None], predicted[:, None]))
            spoken = tf.gather(log_probs, following, axis=2, batch_dims=1)
            return tf.transpose(log_probs[:, :, head.blank]), tf.transpose(spoken)

        half, row = tf.TensorSpec([None, head.joint_dim], head.compute_dtype), tf.TensorSpec([None], tf.int32)
        self._score = tf.function(score, input_signature=(half, half, row), autograph=False)

    def __call__(self, encoded: np.ndarray, ids: Sequence[int], *, band: int = 192) -> Decoded | None:
        """Place `ids` in the frames of `[T, D]`. Gives `None` if no path reaches the last of them."""
        head, size, width = self._head, len(ids) + 1, min(band, len(ids) + 1)
        following, projected = tf.constant([*ids, head.blank]), head.project(encoded)
        predicted = head.predict_all(following[None, :-1], tf.constant([len(ids)]))[0]
        scores, first = np.concatenate([[0.0], np.full(width - 1, -np.inf)]), 0
        history = []  # For each frame: the band's place, where labels led in, and their log probabilities.
        for start in range(0, len(encoded), _BLOCK):
            scores, first = _recentre(scores, first, size)
            rows = slice(first, first + width)
            blanks, labels = self._score(projected[start : start + _BLOCK], predicted[rows], following[rows])
            for blank, label in zip(blanks.numpy(), labels.numpy(), strict=True):
                if head.monotonic:
                    stay, rise = scores + blank, np.concatenate([[-np.inf], (scores + label)[:-1]])
                    history.append((first, rise > stay, label))
                    scores = np.maximum(stay, rise)
                    continue
                climb = np.concatenate([[0.0], np.cumsum(label[:-1], dtype=np.float64)])
                best = np.maximum.accumulate(scores - climb)
                history.append((first, best > scores - climb, label))
                scores = best + climb + blank
        if first + width < size or scores[-1] == -np.inf:
            return None

        position, frames, log_probs = len(ids), [0] * len(ids), [0.0] * len(ids)
        for frame, (first, by_label, label) in reversed(list(enumerate(history))):
            while by_label[position - first]:
                position -= 1
                frames[position], log_probs[position] = frame, label.item(position - first)
                if head.monotonic:
                    break
        return Decoded(tuple(ids), tuple(log_probs), tuple(frames))
