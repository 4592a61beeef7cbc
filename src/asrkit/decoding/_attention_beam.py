"""Label-synchronous beam search for attention decoders, with length normalisation and joint CTC scoring."""

import heapq
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.decoding._beam import NO_SCORER, likeliest, ranked
from asrkit.decoding._ctc_prefix import CTCPrefixScorer, Forward
from asrkit.decoding._greedy import state_shapes
from asrkit.decoding._labels import Decoded
from asrkit.layers import State
from asrkit.models import AttentionDecoder
from asrkit.text import Scorer


class _AttentionPath(NamedTuple):
    score: float
    own: float  # The score without its CTC term.
    labels: Decoded
    scorer_state: Hashable
    forward: Forward | None
    parent: int  # The place in the beam of the path that this one extends.


class AttentionBeam:
    """One utterance's paths: those that go on, and those that have ended."""

    def __init__(
        self,
        width: int,
        end: int,
        limit: int,
        scorer: Scorer | None,
        ctc: CTCPrefixScorer | None,
        weight: float,
    ) -> None:
        self._width, self._end, self._limit, self._scorer = width, end, limit, scorer or NO_SCORER
        self._ctc, self._ctc_weight = ctc, weight if ctc else 0.0
        self._rescored = scorer is not None or ctc is not None
        first = _AttentionPath(
            0.0, 0.0, Decoded(frames=None), self._scorer.start(), ctc.start() if ctc else None, 0
        )
        self.live = [first] if limit else []
        self.ended = [] if limit else [(self._scorer.finish(first.scorer_state), Decoded())]

    def advance(self, log_probs: np.ndarray) -> None:
        """Take one label further, given what follows each live path, `[len(live), V]`."""
        length = len(self.live[0].labels.ids) + 1
        candidates = likeliest(log_probs, self._width, rescored=self._rescored, without=self._end)
        options = [
            (*self._score(self.live[parent], label, log_probs.item(parent, label)), parent, label)
            for parent, labels in enumerate(candidates)
            for label in [self._end, *(labels if length <= self._limit else ())]
        ]
        live = []
        for score, own, state, parent, label in heapq.nlargest(self._width, options, key=lambda x: x[0]):
            path = self.live[parent]
            if score == -np.inf:
                break
            if label == self._end:
                self.ended.append((score / length, path.labels))
                continue
            forward = self._ctc.extend(path.forward, label) if self._ctc and path.forward else None
            labels = path.labels.extended(label, log_probs.item(parent, label))
            live.append(_AttentionPath(score, own, labels, state, forward, parent))
        self.ended = heapq.nlargest(self._width, self.ended, key=lambda entry: entry[0])
        beaten = live and len(self.ended) == self._width and live[0].score / length < self.ended[-1][0]
        self.live = [] if beaten else live

    def _score(self, path: _AttentionPath, label: int, log_prob: float) -> tuple[float, float, Hashable]:
        ends, state = label == self._end, path.scorer_state
        bonus, state = (self._scorer.finish(state), state) if ends else self._scorer.extend(state, label)
        own = path.own + (1 - self._ctc_weight) * log_prob + bonus
        if self._ctc is None or path.forward is None:
            return own, own, state
        ctc = self._ctc.whole(path.forward) if ends else self._ctc.beginning(path.forward, label)
        return own + self._ctc_weight * ctc, own, state


class AttentionBeamSearch:
    """Scores a sequence by `((1 - w) log P(labels) + w log P_ctc(labels) + bonus) / (len(labels) + 1)`."""

    def __init__(self, head: AttentionDecoder, encoder_dim: int) -> None:
        self._head = head
        row = tf.TensorSpec([None], tf.int32)
        begin = tf.function(head.begin, autograph=False)
        self._begin = begin.get_concrete_function(tf.TensorSpec([None, None, encoder_dim]), row)

        def step(
            labels: tf.Tensor, parents: tf.Tensor, memory: State, state: State
        ) -> tuple[tf.Tensor, State]:
            logits, state = head.step(labels, memory, _rows(state, parents))
            return tf.nn.log_softmax(logits), state

        specs = (
            {name: tf.TensorSpec(shape, part[name].dtype) for name, shape in state_shapes(part).items()}
            for part in self._begin.structured_outputs
        )
        self._step = tf.function(step, autograph=False).get_concrete_function(row, row, *specs)

    def __call__(
        self,
        encoded: tf.Tensor,
        lengths: np.ndarray,
        beam: int,
        scorer: Scorer | None = None,
        ctc: Sequence[CTCPrefixScorer] = (),
        ctc_weight: float = 0.0,
    ) -> list[list[Decoded]]:
        """Up to `beam` sequences for each row of `[B, T, D]`, the best first. `ctc` has an entry per row."""
        head, frames = self._head, tf.constant(lengths, tf.int32)
        beams = [
            AttentionBeam(beam, head.end, limit, scorer, ctc[row] if ctc and ctc_weight else None, ctc_weight)
            for row, limit in enumerate(head.max_labels(frames).numpy())
        ]
        everyones_memory, state = self._begin(tf.cast(encoded, tf.float32), frames)
        offsets = {row: row for row in range(len(beams))}  # Where each utterance's rows of `state` begin.
        memory: State = {}
        while running := [row for row, each in enumerate(beams) if each.live]:
            # An utterance keeps `beam` rows, used or not, so the memory is copied only when one finishes.
            if not memory or running != list(offsets):
                memory = _rows(everyones_memory, np.repeat(running, beam))
            paths = [(row, path) for row in running for path in (beams[row].live * beam)[:beam]]
            labels = [path.labels.ids[-1] if path.labels.ids else head.start for _, path in paths]
            parents = [offsets[row] + path.parent for row, path in paths]
            output, state = self._step(tf.constant(labels), tf.constant(parents), memory, state)
            log_probs, offsets = output.numpy(), {row: place * beam for place, row in enumerate(running)}
            for row, offset in offsets.items():
                beams[row].advance(log_probs[offset : offset + len(beams[row].live)])
        return [ranked(each.ended) for each in beams]


def _rows(state: State, rows: tf.Tensor | np.ndarray) -> State:
    return {name: tf.gather(x, rows) for name, x in state.items()}
