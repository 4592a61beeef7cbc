"""Frame-synchronous transducer beam search, which sums the alignments of equal label sequences."""

import heapq
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.decoding._beam import NO_SCORER, likeliest, ranked
from asrkit.decoding._greedy import MAX_LABELS_PER_FRAME
from asrkit.decoding._labels import Decoded
from asrkit.layers import State
from asrkit.models import TransducerHead
from asrkit.text import Scorer


class TransducerPath(NamedTuple):
    log_prob: float
    bonus: float
    labels: Decoded
    scorer_state: Hashable
    predictor_state: dict[str, np.ndarray]  # Before the last label.


def rank(path: TransducerPath) -> float:
    return path.log_prob + path.bonus


def merged(path: TransducerPath, twin: TransducerPath | None) -> TransducerPath:
    """Two alignments of the same labels as one path, which has the frames of the likelier."""
    if twin is None:
        return path
    return max(path, twin, key=rank)._replace(log_prob=np.logaddexp(path.log_prob, twin.log_prob))


class _TransducerBeam:
    """One utterance's paths: those that may still add a label at this frame, and those that have left it."""

    def __init__(self, first: TransducerPath, width: int, scorer: Scorer) -> None:
        self._width, self._scorer = width, scorer
        self.open: list[TransducerPath] = []
        self.closed = {first.labels.ids: first}
        self._longer: list[TransducerPath] = []

    def enter_frame(self) -> None:
        self.open, self.closed = list(self.closed.values()), {}

    def close(self, path: TransducerPath, blank_log_prob: float) -> None:
        path = path._replace(log_prob=path.log_prob + blank_log_prob)
        self.closed[path.labels.ids] = merged(path, self.closed.get(path.labels.ids))

    def extend(
        self, path: TransducerPath, labels: list[int], row: np.ndarray, frame: int, state: State
    ) -> None:
        floor = min(map(rank, self.closed.values())) if len(self.closed) >= self._width else -np.inf
        for label in labels:
            log_prob, (bonus, scorer_state) = row.item(label), self._scorer.extend(path.scorer_state, label)
            if rank(path) + log_prob + bonus > floor:
                longer = path.labels.extended(label, log_prob, frame)
                self._longer.append(
                    TransducerPath(path.log_prob + log_prob, path.bonus + bonus, longer, scorer_state, state)
                )

    def close_longer(self) -> None:
        """In a monotonic transducer, a label leaves the frame by itself."""
        while self._longer:
            self.close(self._longer.pop(), 0.0)

    def prune(self) -> None:
        """Both kinds compete for the same places, which makes a beam of one the greedy search."""
        best = heapq.nlargest(self._width, [*self.closed.values(), *self._longer], key=rank)
        kept = set(map(id, best))
        self.closed = {ids: path for ids, path in self.closed.items() if id(path) in kept}
        self.open, self._longer = [path for path in self._longer if id(path) in kept], []

    def results(self) -> list[Decoded]:
        return ranked((rank(p) + self._scorer.finish(p.scorer_state), p.labels) for p in self.closed.values())


class TransducerBeamSearch:
    """Scores a sequence by `log P(labels)`, over the alignments that stayed in the beam, plus the bonus."""

    def __init__(self, head: TransducerHead, *, max_labels_per_frame: int = MAX_LABELS_PER_FRAME) -> None:
        self._head, self._max_labels = head, max_labels_per_frame
        self._first_state = {name: x.numpy()[0] for name, x in head.initial_state(1).items()}

        def step(projected: tf.Tensor, labels: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
            predicted, state = head.predict(labels, state)
            return self._log_probs(projected, predicted), state

        signature = (
            tf.TensorSpec([None, head.joint_dim], head.compute_dtype),
            tf.TensorSpec([None], tf.int32),
            {name: tf.TensorSpec([None, *x.shape], x.dtype) for name, x in self._first_state.items()},
        )
        self._step = tf.function(step, autograph=False).get_concrete_function(*signature)

    def _log_probs(self, projected: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
        return tf.nn.log_softmax(self._head.join(projected, predicted))

    def __call__(
        self, encoded: tf.Tensor, lengths: np.ndarray, beam: int, scorer: Scorer | None = None
    ) -> list[list[Decoded]]:
        """Up to `beam` sequences for each row of `[B, T, D]`, the best first."""
        rescored, scorer, blank = scorer is not None, scorer or NO_SCORER, self._head.blank
        projected = self._head.project(encoded).numpy()
        first = TransducerPath(0.0, 0.0, Decoded(), scorer.start(), self._first_state)
        beams = [_TransducerBeam(first, beam, scorer) for _ in lengths]
        for frame in range(max(lengths)):
            running = {row: beams[row] for row in np.flatnonzero(frame < lengths)}
            for each in running.values():
                each.enter_frame()
            for added in range(self._max_labels + 1):
                rows = [row for row, each in running.items() for _ in each.open]
                paths = [path for each in running.values() for path in each.open]
                log_probs, states = self._score(projected[rows, frame], paths)
                for index, (row, path) in enumerate(zip(rows, paths, strict=True)):
                    beams[row].close(path, log_probs.item(index, blank))
                if added < self._max_labels:
                    for index, labels in enumerate(
                        likeliest(log_probs, beam, rescored=rescored, without=blank)
                    ):
                        beams[rows[index]].extend(
                            paths[index], labels, log_probs[index], frame, states[index]
                        )
                for each in running.values():
                    if self._head.monotonic:
                        each.close_longer()
                    each.prune()
                if not (running := {row: each for row, each in running.items() if each.open}):
                    break
        return [each.results() for each in beams]

    def _score(self, projected: np.ndarray, paths: list[TransducerPath]) -> tuple[np.ndarray, list[State]]:
        """The log probabilities `[N, V]` of what follows each path, and its state after its last label."""
        labels = np.array([p.labels.ids[-1] if p.labels.ids else self._head.blank for p in paths], np.int32)
        before = {name: np.stack([p.predictor_state[name] for p in paths]) for name in self._first_state}
        log_probs, after = self._step(*tf.nest.map_structure(tf.constant, (projected, labels, before)))
        columns = [x.numpy() for x in after.values()]
        return log_probs.numpy(), [dict(zip(after, row, strict=True)) for row in zip(*columns, strict=True)]
