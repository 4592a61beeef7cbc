"""The update rules, on flat vectors, so that an update is a few fused kernels for any model.

Keras's optimizers cannot serve: they clip and check each replica's share, and sum across replicas again.
"""

import math
from collections.abc import Sequence

import tensorflow as tf

from asrkit.config import OptimizerSettings
from asrkit.runtime import current_options
from asrkit.training._choices import choose

Slots = dict[str, tf.Tensor]
Shapes = Sequence[tuple[int, ...]]

_ROUNDS = (3, 2)  # Muon's five steps. In one round, they would lose two more digits to rounding.


class UpdateRule:
    """Turns the gradient of a group of weights, as one flat vector, into the direction of their step.

    The trainer does the rest: the sum over devices, clipping, weight decay, the learning rate, skipping what
    is not finite, and saving the slots. A constructor's parameter that is named like a key under `optimizer`,
    such as `betas`, gets that key's value.

    Attributes:
        slots: The names of its state. Each is as long as the gradient, and starts at zero.
        decoupled_decay: Add weight decay to the direction, as AdamW does, and not to the gradient.
        default_decay: The decay if `optimizer.weight_decay` is not set.
        matrix_rule: Another rule for the hidden matrices, whose groups then have one shape each.
    """

    slots: tuple[str, ...] = ()
    decoupled_decay = False
    default_decay = 0.0
    matrix_rule: "UpdateRule | None" = None

    def direction(
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, shapes: Shapes
    ) -> tuple[tf.Tensor, Slots]:
        """What to subtract from the weights, at a learning rate of 1, and the slots' new values.

        Args:
            gradient, weights: `[N]`, float32.
            count: The number of this update, from 1.
            shapes: Those of the weights that lie one after another in the vectors.
        """
        raise NotImplementedError(f"{type(self).__name__} must define direction.")


class SGD(UpdateRule):
    def __init__(self, momentum: float) -> None:
        self.momentum, self.slots = momentum, ("momentum",) if momentum else ()

    def direction(
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, shapes: Shapes
    ) -> tuple[tf.Tensor, Slots]:
        if not self.momentum:
            return gradient, {}
        velocity = self.momentum * slots["momentum"] + gradient
        return velocity, {"momentum": velocity}


class Adam(UpdateRule):
    slots = ("mean", "variance")

    def __init__(self, betas: tuple[float, float], epsilon: float) -> None:
        self.betas, self.epsilon = betas, epsilon

    def direction(
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, shapes: Shapes
    ) -> tuple[tf.Tensor, Slots]:
        first, second = self.betas
        mean = first * slots["mean"] + (1 - first) * gradient
        variance = second * slots["variance"] + (1 - second) * tf.square(gradient)
        spread = tf.sqrt(variance / (1 - tf.pow(second, count))) + self.epsilon
        return mean / (1 - tf.pow(first, count)) / spread, {"mean": mean, "variance": variance}


class AdamW(Adam):
    decoupled_decay, default_decay = True, 0.01


class Muon(AdamW):
    """Orthogonalised momentum for the hidden matrices (Jordan et al. 2024), and AdamW for the rest."""

    def __init__(self, betas: tuple[float, float], epsilon: float) -> None:
        super().__init__(betas, epsilon)
        self.matrix_rule = _OrthogonalMomentum(betas[0])


class _OrthogonalMomentum(UpdateRule):
    slots = ("mean",)
    decoupled_decay, default_decay = True, 0.01

    def __init__(self, momentum: float) -> None:
        self.momentum = momentum

    def direction(
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, shapes: Shapes
    ) -> tuple[tf.Tensor, Slots]:
        inputs, outputs = math.prod(shapes[0][:-1]), shapes[0][-1]
        mean = self.momentum * slots["mean"] + (1 - self.momentum) * gradient
        ahead = tf.reshape(self.momentum * mean + (1 - self.momentum) * gradient, [-1, inputs, outputs])
        # Scaled to the usual size of AdamW's step, so that one rate serves both (Liu et al. 2025).
        return 0.2 * math.sqrt(max(inputs, outputs)) * tf.reshape(_orthogonalise(ahead), [-1]), {"mean": mean}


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


UPDATE_RULES: dict[str, type[UpdateRule]] = {"adamw": AdamW, "adam": Adam, "sgd": SGD, "muon": Muon}


def make_rule(settings: OptimizerSettings) -> UpdateRule:
    return choose(
        "update rule", settings.name, UPDATE_RULES, UpdateRule, settings.options, settings.model_dump()
    )
