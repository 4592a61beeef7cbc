"""The lattice of a token-and-duration transducer, in which a move also says how many frames it uses up."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from asrkit.layers import scan
from asrkit.losses._inputs import Targets
from asrkit.losses._nodes import Moves, from_diagonals, real_nodes, to_diagonals
from asrkit.losses._trellis import IMPOSSIBLE, log_sum, shift
from asrkit.runtime import current_options

# On a GPU, a step is far less work than starting a kernel. XLA fuses the steps of one turn of a loop.
_GPU_STEPS_PER_TURN = 8


class Arc(NamedTuple):
    """A way out of node (t, u), to (t + frames, u + labels)."""

    frames: int
    labels: int

    @property
    def diagonals(self) -> int:
        return self.frames + self.labels


def sum_tdt_alignments(log_probs: Moves, targets: Targets) -> tuple[tf.Tensor, Moves]:
    """-log P `[B]`, and the posteriors `[B, T, U+1]` of each node's blank, label and durations."""
    frames, positions = tf.unstack(tf.shape(log_probs.blank)[1:], 2)
    real = real_nodes(targets, frames)
    position, counts = tf.range(positions), targets.counts[:, None]
    frames_left = (targets.frames[:, None] - tf.range(frames))[:, :, None]

    weights = {}
    for duration, log_prob in zip(targets.durations, log_probs.durations, strict=True):
        # A label must lead to a real frame, so every path ends with a blank, exactly at the row's length.
        allowed = real & (position < counts)[:, None] & (duration < frames_left)
        weights[Arc(duration, 1)] = tf.where(allowed, log_probs.label + log_prob, IMPOSSIBLE)
        if duration:
            weights[Arc(duration, 0)] = tf.where(real, log_probs.blank + log_prob, IMPOSSIBLE)
    weights = {arc: to_diagonals(tf.where(w < IMPOSSIBLE, IMPOSSIBLE, w)) for arc, w in weights.items()}

    diagonal = tf.range(frames + positions)[:, None, None]
    end = tf.equal(diagonal, targets.frames[:, None] + counts) & tf.equal(position, counts)
    start = tf.broadcast_to(tf.equal(diagonal, 0) & tf.equal(position, 0), tf.shape(end))
    alphas, betas = _sweep(weights, start, end)
    total = betas[0, :, 0]
    possible = ~(total < IMPOSSIBLE / 2)  # NaN counts as possible, so that it reaches the caller.

    shares = {}
    for arc, weight in weights.items():
        score = alphas + weight + _delay(shift(betas, -arc.labels), -arc.diagonals, IMPOSSIBLE)
        shares[arc] = tf.where(possible[:, None], tf.exp(score - total[:, None]), 0.0)
    scale = _rounding_correction(shares)

    def posterior(arcs: Sequence[Arc]) -> tf.Tensor:
        return tf.where(real, from_diagonals(scale * tf.add_n([shares[arc] for arc in arcs]), frames), 0.0)

    posteriors = Moves(
        blank=posterior([arc for arc in shares if not arc.labels]),
        label=posterior([arc for arc in shares if arc.labels]),
        durations=tuple(posterior([arc for arc in shares if arc.frames == d]) for d in targets.durations),
    )
    return tf.where(possible, 0.0 - total, float("inf")), posteriors


def _sweep(weights: dict[Arc, tf.Tensor], start: tf.Tensor, end: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The forward and backward variables of every node. All are `[N, B, S]`, by anti-diagonal.

    Reversed in diagonals and states, the betas are further rows of the alphas.
    """
    steps, batch, states = tf.unstack(tf.shape(start), 3)
    per_turn = _GPU_STEPS_PER_TURN if current_options().for_gpu else 1

    def both(forward: tf.Tensor, backward: tf.Tensor) -> tf.Tensor:
        return tf.concat([forward, tf.reverse(backward, [0, 2])], 1)

    sources = tf.where(both(start, end), 0.0, IMPOSSIBLE)
    arriving = [
        both(_delay(shift(w, arc.labels), arc.diagonals, IMPOSSIBLE), w) for arc, w in weights.items()
    ]
    padded = tf.pad(tf.stack([sources, *arriving], 1), [[0, -steps % per_turn], [0, 0], [0, 0], [0, 0]])
    turns = tf.reshape(padded, [-1, per_turn, 1 + len(weights), 2 * batch, states])

    def advance(recent: tf.Tensor, turn: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        history = tf.unstack(recent)
        for step in tf.unstack(turn):
            source, *moves = tf.unstack(step)
            terms = [shift(history[-a.diagonals], a.labels) + w for a, w in zip(weights, moves, strict=True)]
            history.append(log_sum([source, *terms]))
        return tf.stack(history[per_turn:]), tf.stack(history[-per_turn:])

    nothing = tf.fill([2 * batch, states], IMPOSSIBLE)
    reach = max(arc.diagonals for arc in weights)
    _, history = scan(advance, tf.stack([nothing] * reach), turns, like=tf.stack([nothing] * per_turn))
    alphas, reversed_betas = tf.split(tf.reshape(history, [-1, 2 * batch, states])[:steps], 2, 1)
    return alphas, tf.reverse(reversed_betas, [0, 2])


def _rounding_correction(shares: dict[Arc, tf.Tensor]) -> tf.Tensor:
    """`[N, B, 1]`: a factor that cancels the rounding error which builds up along a long utterance.

    Every path passes once from each diagonal, or an earlier one, to a later one: those shares add up to 1.
    """
    crossing = []
    for arc, share in shares.items():
        leaving = tf.reduce_sum(share, axis=2, keepdims=True)
        crossing += [_delay(leaving, lag, 0.0) for lag in range(arc.diagonals)]
    total = tf.add_n(crossing)
    return 1.0 / tf.where(tf.equal(total, 0.0), 1.0, total)


def _delay(x: tf.Tensor, by: int, fill: float) -> tf.Tensor:
    """Move the first axis of `[N, B, S]` later (or earlier, if negative), keeping its size."""
    if by == 0:
        return x
    padded = tf.pad(x, [[max(by, 0), max(-by, 0)], [0, 0], [0, 0]], constant_values=fill)
    return padded[:-by] if by > 0 else padded[-by:]
