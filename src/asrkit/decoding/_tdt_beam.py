"""Beam search for a token-and-duration transducer, which sums the alignments of equal label sequences.

A move may skip frames, and paths that have heard different amounts of audio cannot be compared. So each frame
has a beam of its own, of the paths that land on it.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from asrkit.decoding._beam import NO_SCORER, likeliest, ranked
from asrkit.decoding._labels import Decoded
from asrkit.decoding._transducer_beam import TransducerBeamSearch, TransducerPath, merged, rank
from asrkit.layers import State
from asrkit.text import Scorer


class _TDTBeam:
    """One utterance's paths, by the frame that they land on. `open` are those to extend at this frame."""

    def __init__(
        self, first: TransducerPath, frames: int, durations: Sequence[int], width: int, scorer: Scorer
    ) -> None:
        self._frames, self._durations, self._width, self._scorer = frames, durations, width, scorer
        self._landed: defaultdict[int, dict[tuple[int, ...], TransducerPath]] = defaultdict(dict)
        self._landed[0][first.labels.ids] = first
        self._frame = 0
        self._ranks_of_leavers: list[float] = []
        self.open: list[TransducerPath] = []

    def enter_frame(self, frame: int) -> None:
        self._frame, self._ranks_of_leavers = frame, []
        self.open = self._take_best(frame)

    def add_blank(self, path: TransducerPath, log_prob: float, duration_log_probs: list[float]) -> None:
        for duration, of_duration in zip(self._durations, duration_log_probs, strict=True):
            if 0 < duration <= self._frames - self._frame:
                self._land(path._replace(log_prob=path.log_prob + log_prob + of_duration), duration)

    def add_label(
        self, path: TransducerPath, label: int, log_prob: float, duration_log_probs: list[float], state: State
    ) -> None:
        bonus, scorer_state = self._scorer.extend(path.scorer_state, label)
        labels = path.labels.extended(label, log_prob, self._frame)
        for duration, of_duration in zip(self._durations, duration_log_probs, strict=True):
            if duration < self._frames - self._frame:  # As in the loss, only a blank ends a path.
                total = path.log_prob + log_prob + of_duration
                self._land(TransducerPath(total, path.bonus + bonus, labels, scorer_state, state), duration)

    def reopen(self) -> None:
        """Go on with the paths whose label took no time, unless a beam's worth of better ones have left."""
        best = heapq.nlargest(self._width, self._ranks_of_leavers)
        floor = best[-1] if len(best) == self._width else -np.inf
        self.open = [path for path in self._take_best(self._frame) if rank(path) > floor]

    def results(self) -> list[Decoded]:
        ended = self._landed[self._frames].values()
        return ranked((rank(p) + self._scorer.finish(p.scorer_state), p.labels) for p in ended)[: self._width]

    def _land(self, path: TransducerPath, duration: int) -> None:
        paths = self._landed[self._frame + duration]
        paths[path.labels.ids] = merged(path, paths.get(path.labels.ids))
        if duration:
            self._ranks_of_leavers.append(rank(path))

    def _take_best(self, frame: int) -> list[TransducerPath]:
        return heapq.nlargest(self._width, self._landed.pop(frame, {}).values(), key=rank)


class TDTBeamSearch(TransducerBeamSearch):
    """Scores a sequence by `log P(labels)`, over the alignments that stayed in the beams, plus the bonus."""

    def _log_probs(self, projected: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
        """`[N, V + D]`: the tokens, and then the durations."""
        logits = self._head.join_with_durations(projected, predicted)
        return tf.concat([tf.nn.log_softmax(part) for part in logits], -1)

    def __call__(
        self, encoded: tf.Tensor, lengths: np.ndarray, beam: int, scorer: Scorer | None = None
    ) -> list[list[Decoded]]:
        """Up to `beam` sequences for each row of `[B, T, D]`, the best first."""
        head, rescored, scorer = self._head, scorer is not None, scorer or NO_SCORER
        projected = head.project(encoded).numpy()
        first = TransducerPath(0.0, 0.0, Decoded(), scorer.start(), self._first_state)
        beams = [_TDTBeam(first, int(frames), list(head.durations), beam, scorer) for frames in lengths]
        for frame in range(max(lengths)):
            running = np.flatnonzero(frame < lengths)
            for row in running:
                beams[row].enter_frame(frame)
            for added in range(self._max_labels + 1):
                rows = [row for row in running for _ in beams[row].open]
                if not rows:
                    break
                paths = [path for row in running for path in beams[row].open]
                log_probs, states = self._score(projected[rows, frame], paths)
                tokens, durations = log_probs[:, : head.vocab_size], log_probs[:, head.vocab_size :].tolist()
                candidates = likeliest(tokens, beam, rescored=rescored, without=head.blank)
                for i, (row, path) in enumerate(zip(rows, paths, strict=True)):
                    beams[row].add_blank(path, tokens.item(i, head.blank), durations[i])
                    if added < self._max_labels:
                        for label in candidates[i]:
                            beams[row].add_label(path, label, tokens.item(i, label), durations[i], states[i])
                for row in running:
                    beams[row].reopen()
        return [each.results() for each in beams]
