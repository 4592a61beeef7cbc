"""The forward-backward algorithm, which every loss here rests on."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from asrkit.layers import scan, states_before
from asrkit.runtime import cpu_form, current_options

# Stands for log 0. It is finite so that the difference of two of them is not NaN.
IMPOSSIBLE = -1e30

# On a GPU, a step is far less work than starting a kernel.
_STEPS_PER_LEAP = 16


def sum_paths(weights: Sequence[tf.Tensor], final: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """Sum over the paths that start in state 0, take N moves to the right, and end in a final state.

    Args:
        weights: `weights[k]` `[N, B, S]` is the log weight of moving from state s to s + k at step n.
        final: `[B, S]`, boolean.

    Returns:
        -log of the sum `[B]`, and the share of it that takes each move, shaped like `weights`.
        A row with no path has +inf, and shares of zero.
    """
    weights = [tf.where(weight < IMPOSSIBLE, IMPOSSIBLE, weight) for weight in weights]
    end = tf.where(final, 0.0, IMPOSSIBLE)
    start = tf.where(tf.range(tf.shape(final)[1]) > 0, IMPOSSIBLE, tf.zeros_like(end))
    sweep = _stacked_sweep if current_options().for_gpu else _sweep
    alphas, betas, total = sweep(weights, start, end)
    possible = ~(total < IMPOSSIBLE / 2)  # NaN counts as possible, so that it reaches the caller.

    # Every path takes one move at each step. Normalising step by step, and not by the total,
    # cancels the rounding error that builds up along a long utterance.
    scores = [alphas + weight + shift(betas, -jump) for jump, weight in enumerate(weights)]
    peak = tf.reduce_max(functools.reduce(tf.maximum, scores), axis=2, keepdims=True)
    shares = [tf.exp(score - peak) for score in scores]
    scale = 1.0 / tf.reduce_sum(sum(shares), axis=2, keepdims=True)
    scale = tf.where(possible[:, None], scale, 0.0)
    return tf.where(possible, 0.0 - total, float("inf")), [share * scale for share in shares]


def shift(x: tf.Tensor, by: int, fill: float = IMPOSSIBLE) -> tf.Tensor:
    """Move the last axis to the right (or to the left, if negative), keeping its size."""
    if by == 0:
        return x
    paddings = [[0, 0]] * (x.shape.rank - 1) + [[max(by, 0), max(-by, 0)]]
    padded = tf.pad(x, paddings, constant_values=fill)
    return padded[..., :-by] if by > 0 else padded[..., -by:]


@cpu_form
def _sweep(weights: Sequence[tf.Tensor], start: tf.Tensor, end: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Forward variables before each step and backward ones after it, `[N, B, S]`, and the total `[B]`."""
    steps = tf.shape(weights[0])[0]

    def advance(
        step: tf.Tensor, alpha: tf.Tensor, beta: tf.Tensor, alphas: tf.TensorArray, betas: tf.TensorArray
    ) -> tuple:
        mirror = steps - 1 - step
        arriving = [shift(alpha + tf.gather(weight, step), jump) for jump, weight in enumerate(weights)]
        leaving = [shift(beta, -jump) + tf.gather(weight, mirror) for jump, weight in enumerate(weights)]
        alphas, betas = alphas.write(step, alpha), betas.write(mirror, beta)
        return step + 1, log_sum(arriving), log_sum(leaving), alphas, betas

    histories = [tf.TensorArray(tf.float32, size=steps) for _ in range(2)]
    anything, rows = tf.TensorShape(None), tf.TensorShape([None, None])
    _, _, beta, alphas, betas = tf.while_loop(
        lambda step, *_: step < steps,
        advance,
        (0, start, end, *histories),
        shape_invariants=(tf.TensorShape([]), rows, rows, anything, anything),
        maximum_iterations=steps,
    )
    return alphas.stack(), betas.stack(), beta[:, 0]


def _stacked_sweep(weights: Sequence[tf.Tensor], start: tf.Tensor, end: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """`_sweep` in few kernels. Reversed in steps and states, the betas are further rows of the alphas.

    The steps are cut into leaps. It loops only from leap to leap, and does all else for every leap at once.
    """
    steps, batch, states = tf.unstack(tf.shape(weights[0]), 3)
    arriving = [tf.concat([shift(w, jump), tf.reverse(w, [0, 2])], 1) for jump, w in enumerate(weights)]
    padded = (tf.pad(w, [[0, -(steps + 1) % _STEPS_PER_LEAP + 1], [0, 0], [0, 0]]) for w in arriving)
    by_jump = [tf.unstack(tf.reshape(w, [-1, _STEPS_PER_LEAP, 2 * batch, states]), axis=1) for w in padded]
    moves = list(zip(*by_jump, strict=True))  # For each step of a leap and each jump, [leaps, 2B, S].

    # leap[d]: the log weight of all ways to arrive in a state from d states before it.
    leap = tf.stack(moves[0])
    for step in moves[1:]:
        further = [[[jump, len(step) - 1 - jump], [0, 0], [0, 0], [0, 0]] for jump in range(len(step))]
        leap = _arrive([tf.pad(leap, each, constant_values=IMPOSSIBLE) for each in further], step)

    def advance(variables: tf.Tensor, ways: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        variables = _arrive([variables] * leap.shape[0], tf.unstack(ways, leap.shape[0]))
        return variables, variables

    first = tf.concat([start, tf.reverse(end, [1])], 0)
    _, landed = scan(advance, first, tf.transpose(leap, [1, 0, 2, 3]), like=first)
    within = [states_before(first, landed)]
    for step in moves[:-1]:
        within.append(_arrive([within[-1]] * len(step), step))
    history = tf.reshape(tf.stack(within, 1), [-1, 2 * batch, states])
    alphas, reversed_betas = tf.split(history[:steps], 2, 1)
    return alphas, tf.reverse(reversed_betas, [0, 2]), history[steps, batch:, -1]


def _arrive(sources: Sequence[tf.Tensor], weights: Sequence[tf.Tensor]) -> tf.Tensor:
    """The sum over each jump k of `sources[k]`, moved k states on, times `weights[k]`; all as logarithms."""
    pairs = enumerate(zip(sources, weights, strict=True))
    return log_sum([shift(source, jump) + weight for jump, (source, weight) in pairs])


def log_sum(terms: Sequence[tf.Tensor]) -> tf.Tensor:
    peak = functools.reduce(tf.maximum, terms)
    return peak + tf.math.log(tf.add_n([tf.exp(term - peak) for term in terms]))
