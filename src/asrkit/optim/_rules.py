"""What an update rule is, and the plain ones.

Keras's optimizers cannot serve: they clip and check each replica's share, and sum across replicas again.
"""

from collections.abc import Sequence

import tensorflow as tf

from asrkit.optim._clipping import Clipping

Slots = dict[str, tf.Tensor]


class UpdateRule:
    """Turns the gradients of weights into the direction of their step.

    Weights of one shape come stacked, `[N, *shape]`, so that an update is a few fused kernels for any model.
    The trainer does the rest: the sum over devices, weight decay, the learning rate, skipping what is not
    finite, and saving the state. A constructor's parameter that is named like a key under `optimizer`, such
    as `betas`, gets that key's value.

    Attributes:
        slots: The names of the state that has each weight's shape and starts at zero.
        decoupled_decay: Add weight decay to the direction, as AdamW does, and not to the gradient.
        default_decay: The decay if `optimizer.weight_decay` is not set.
        matrix_rule: Another rule for the hidden matrices.
    """

    slots: tuple[str, ...] = ()
    decoupled_decay = False
    default_decay = 0.0
    matrix_rule: "UpdateRule | None" = None

    def initial_state(self, names: Sequence[str], shape: tuple[int, ...]) -> Slots:
        """The state for a stack: tensors `[N, ...]` of any shape, with a row for each weight."""
        return {slot: tf.zeros([len(names), *shape]) for slot in self.slots}

    def clipping(self, limit: float | None) -> Clipping:
        """What scales the gradient before the rule sees it. `limit` is `optimizer.clip_norm`."""
        return Clipping(limit)

    def direction(
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, names: Sequence[str]
    ) -> tuple[tf.Tensor, Slots]:
        """What to subtract from the weights, at a learning rate of 1, and the state's new values.

        Args:
            gradient, weights: `[N, *shape]`, float32.
            count: The number of this update, from 1.
            names: Those of the N weights, such as `encoder/block_0/norm/scale`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define direction.")

    def step(
        self,
        gradient: tf.Tensor,
        slots: Slots,
        *,
        weights: tf.Tensor,
        count: tf.Tensor,
        names: Sequence[str],
        lr: tf.Tensor,
    ) -> tuple[tf.Tensor, Slots]:
        """The new weights and state. Write this in place of `direction` if the rule must know the rate."""
        direction, after = self.direction(gradient, slots, weights=weights, count=count, names=names)
        return weights - lr * direction, after


class SGD(UpdateRule):
    def __init__(self, momentum: float) -> None:
        self.momentum, self.slots = momentum, ("momentum",) if momentum else ()

    def direction(
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, names: Sequence[str]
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
        self, gradient: tf.Tensor, slots: Slots, *, weights: tf.Tensor, count: tf.Tensor, names: Sequence[str]
    ) -> tuple[tf.Tensor, Slots]:
        first, second = self.betas
        mean = first * slots["mean"] + (1 - first) * gradient
        variance = second * slots["variance"] + (1 - second) * tf.square(gradient)
        spread = tf.sqrt(variance / (1 - tf.pow(second, count))) + self.epsilon
        return mean / (1 - tf.pow(first, count)) / spread, {"mean": mean, "variance": variance}


class AdamW(Adam):
    decoupled_decay, default_decay = True, 0.01
