"""Muon: orthogonalised momentum for the hidden matrices (Jordan et al. 2024), and AdamW for the rest."""

import math
from collections.abc import Sequence

import tensorflow as tf

from asrkit.optim._rules import AdamW, Slots, UpdateRule
from asrkit.runtime import current_options

_ROUNDS = (3, 2)  # Muon's five steps. In one round, they would lose two more digits to rounding.


class Muon(AdamW):
    def __init__(self, betas: tuple[float, float], epsilon: float) -> None:
        super().__init__(betas, epsilon)
        self.matrix_rule = _OrthogonalMomentum(betas[0])


class _OrthogonalMomentum(UpdateRule):
    slots = ("mean",)
    decoupled_decay, default_decay = True, 0.01

    def __init__(self, momentum: float) -> None:
        self.momentum = momentum

    def direction(
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, names: Sequence[str]
    ) -> tuple[tf.Tensor, Slots]:
        inputs, outputs = math.prod(gradient.shape[1:-1]), gradient.shape[-1]
        mean = self.momentum * slots["mean"] + (1 - self.momentum) * gradient
        ahead = tf.reshape(self.momentum * mean + (1 - self.momentum) * gradient, [-1, inputs, outputs])
        # Scaled to the usual size of AdamW's step, so that one rate serves both (Liu et al. 2025).
        size = 0.2 * math.sqrt(max(inputs, outputs))
        return size * tf.reshape(_orthogonalise(ahead), gradient.shape), {"mean": mean}


def _orthogonalise(matrices: tf.Tensor) -> tf.Tensor:
    """Bring the singular values of `[N, I, O]` near 1, by Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = tf.linalg.matrix_transpose(matrices) if tall else matrices
    x *= tf.math.rsqrt(tf.reduce_sum(tf.square(x), [1, 2], keepdims=True) + 1e-20)
    # In TF32, rounding would grow from step to step of a round.
    has_rounds = x.shape[2] >= 2 * x.shape[1] and not current_options().for_gpu
    for steps in _ROUNDS if has_rounds else [1] * sum(_ROUNDS):
        x = tf.matmul(_newton_schulz_factor(tf.matmul(x, x, transpose_b=True), steps), x)
    return tf.linalg.matrix_transpose(x) if tall else x


def _newton_schulz_factor(gram: tf.Tensor, steps: int) -> tf.Tensor:
    """What `steps` steps multiply x by. It follows from x · xᵀ alone, which is far smaller than a wide x."""
    factor = 3.4445 * tf.eye(gram.shape[1]) - 4.775 * gram + 2.0315 * tf.matmul(gram, gram)
    if steps == 1:
        return factor
    return tf.matmul(_newton_schulz_factor(factor @ gram @ factor, steps - 1), factor)
