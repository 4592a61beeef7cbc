"""Forced alignment for a token-and-duration transducer, in a band around the best path so far."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.decoding._labels import Decoded
from asrkit.models import TDTHead

_BLOCK = 16  # Frames between moves of the band.


class _Frame(NamedTuple):
    """The best way to each of a frame's positions in the band, and the labels that leave from there."""

    first: int
    durations: np.ndarray
    by_label: np.ndarray
    label_log_probs: np.ndarray


class _Arrivals:
    """The best moves so far into the band's positions, at this frame (row 0) and at those within reach."""

    def __init__(self, reach: int, width: int) -> None:
        self.scores = np.full((reach + 1, width), -np.inf)
        self.scores[0, 0] = 0.0
        self.durations = np.zeros(self.scores.shape, np.int16)
        self.by_label = np.zeros(self.scores.shape, bool)

    def offer(self, scores: np.ndarray, duration: int, *, by_label: bool) -> None:
        better = scores > self.scores[duration]
        self.scores[duration, better] = scores[better]
        self.durations[duration, better], self.by_label[duration, better] = duration, by_label

    def climb(self, steps: np.ndarray) -> None:
        """Add labels that take no time. `steps` are the log probabilities of leaving each position so."""
        heights = np.concatenate([[0.0], np.cumsum(steps[:-1], dtype=np.float64)])
        best = np.maximum.accumulate(self.scores[0] - heights)
        climbed = best > self.scores[0] - heights
        self.offer(np.where(climbed, best + heights, -np.inf), 0, by_label=True)

    def slide(self, frames: int, positions: int) -> None:
        def slid(x: np.ndarray, fill: float) -> np.ndarray:
            return np.pad(x[frames:, positions:], [(0, frames), (0, positions)], constant_values=fill)

        self.scores = slid(self.scores, -np.inf)
        self.durations, self.by_label = slid(self.durations, 0), slid(self.by_label, False)


class TDTAligner:
    """Places labels in the frames of an encoder's output."""

    def __init__(self, head: TDTHead) -> None:
        self._head = head

        def score(projected: tf.Tensor, predicted: tf.Tensor, following: tf.Tensor) -> tuple[tf.Tensor, ...]:
            """Log probabilities: of the blank and the next label, `[T, U]`, and of durations, `[T, D, U]`."""
            logits = head.join_with_durations(projected[None], predicted[:, None])
            tokens, durations = map(tf.nn.log_softmax, logits)
            spoken = tf.gather(tokens, following, axis=2, batch_dims=1)
            blanks = tokens[:, :, head.blank]
            return tf.transpose(blanks), tf.transpose(spoken), tf.transpose(durations, [1, 2, 0])

        half, row = tf.TensorSpec([None, head.joint_dim], head.compute_dtype), tf.TensorSpec([None], tf.int32)
        self._score = tf.function(score, input_signature=(half, half, row), autograph=False)

    def __call__(self, encoded: np.ndarray, ids: Sequence[int], *, band: int = 192) -> Decoded | None:
        """Place `ids` in the frames of `[T, D]`. Gives `None` if no path reaches the last of them."""
        head, size, width = self._head, len(ids) + 1, min(band, len(ids) + 1)
        following, projected = tf.constant([*ids, head.blank]), head.project(encoded)
        predicted = head.predict_all(following[None, :-1], tf.constant([len(ids)]))[0]
        arrivals, first = _Arrivals(max(head.durations), width), 0
        history: list[_Frame] = []
        for start in range(0, len(encoded), _BLOCK):
            shift = max(0, min(int(arrivals.scores.max(0).argmax()) - width // 2, size - width - first))
            arrivals.slide(0, shift)
            first += shift
            rows = slice(first, first + width)
            scores = self._score(projected[start : start + _BLOCK], predicted[rows], following[rows])
            for blank, label, durations in zip(*(x.numpy() for x in scores), strict=True):
                for duration, of_duration in zip(head.durations, durations, strict=True):
                    if not duration:  # It is the first, so the others leave from where it has led.
                        arrivals.climb(label + of_duration)
                        continue
                    leaving = arrivals.scores[0] + of_duration
                    arrivals.offer(leaving + blank, duration, by_label=False)
                    if len(history) + duration < len(encoded):  # As in the loss, only a blank ends a path.
                        arrivals.offer(np.append(-np.inf, (leaving + label)[:-1]), duration, by_label=True)
                history.append(
                    _Frame(first, arrivals.durations[0].copy(), arrivals.by_label[0].copy(), label)
                )
                arrivals.slide(1, 0)
        if first + width < size or arrivals.scores[0, -1] == -np.inf:
            return None
        history.append(_Frame(first, arrivals.durations[0], arrivals.by_label[0], np.empty(0)))
        return _trace_back(history, ids)


def _trace_back(history: list[_Frame], ids: Sequence[int]) -> Decoded:
    frame, position = len(history) - 1, len(ids)
    frames, log_probs = [0] * len(ids), [0.0] * len(ids)
    while position:
        arrival = history[frame]
        frame -= arrival.durations.item(position - arrival.first)
        if arrival.by_label[position - arrival.first]:
            position -= 1
            departure = history[frame]
            frames[position] = frame
            log_probs[position] = departure.label_log_probs.item(position - departure.first)
    return Decoded(tuple(ids), tuple(log_probs), tuple(frames))
