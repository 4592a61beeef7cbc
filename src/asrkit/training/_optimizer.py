"""The update rules, on flat vectors, so that an update is a few fused kernels for any model.

Keras's optimizers cannot serve: they clip and check each replica's share, and sum across replicas again.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from asrkit.config import OptimizerSettings
from asrkit.training._parameters import Group

_COSINE_FLOOR = 0.01


def warmup_steps(settings: OptimizerSettings, max_steps: int) -> int:
    return min(max_steps // 10, 10_000) if settings.warmup_steps is None else settings.warmup_steps


def learning_rate(settings: OptimizerSettings, max_steps: int, step: int) -> float:
    """The rate of the `step`th update, counted from 1."""
    warmup = warmup_steps(settings, max_steps)
    if step <= warmup:
        return settings.lr * step / warmup
    if settings.schedule == "inverse_root":
        return settings.lr * math.sqrt(max(warmup, 1) / step)
    if settings.schedule == "cosine":
        done = min((step - warmup) / max(max_steps - warmup, 1), 1.0)
        return settings.lr * (_COSINE_FLOOR + (1 - _COSINE_FLOOR) * (1 + math.cos(math.pi * done)) / 2)
    return settings.lr


def _reshaped(x: tf.Tensor, shape: Sequence[int]) -> tf.Tensor:
    """Most weights are vectors already, and each op takes a millisecond to trace."""
    return x if x.shape.rank == len(shape) == 1 else tf.reshape(x, shape)


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    return tf.concat([_reshaped(tensor, [-1]) for tensor in tensors], 0)


def orthogonalise(matrices: tf.Tensor) -> tf.Tensor:
    """Bring the singular values of `[N, I, O]` near 1, by Newton-Schulz steps (Muon; Jordan et al. 2024)."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = tf.linalg.matrix_transpose(matrices) if tall else matrices
    x *= tf.math.rsqrt(tf.reduce_sum(tf.square(x), [1, 2], keepdims=True) + 1e-20)
    for _ in range(5):
        gram = tf.matmul(x, x, transpose_b=True)
        x = 3.4445 * x + tf.matmul(-4.775 * gram + 2.0315 * tf.matmul(gram, gram), x)
    return tf.linalg.matrix_transpose(x) if tall else x


class GroupOptimizer:
    """One group's optimizer state and running average, on one device."""

    def __init__(self, group: Group, settings: OptimizerSettings, average_steps: int, xla: bool) -> None:
        self._group, self._settings, self._average_steps = group, settings, average_steps
        names = ["momentum"] * bool(settings.momentum) if settings.name == "sgd" else ["mean", "variance"]
        names = ["mean"] if group.matrix else names
        names += ["average"] * bool(average_steps)
        self._slots = {name: tf.Variable(tf.zeros([sum(group.sizes)]), trainable=False) for name in names}
        self._count = tf.Variable(0.0, trainable=False)
        self._fused_rule = tf.function(self._rule, jit_compile=xla, autograph=False)

    def step(
        self,
        weights: Sequence[tf.Variable],
        gradient: tf.Tensor,
        scale: tf.Tensor,
        lr: tf.Tensor,
        go: tf.Tensor,
    ) -> None:
        """Update this device's copies of the group's weights by `gradient * scale`, if `go`."""
        updated = self._fused_rule(flatten(weights), gradient, scale, lr, go)
        for weight, value in zip(weights, tf.split(updated, self._group.sizes), strict=True):
            weight.assign(_reshaped(value, weight.shape), read_value=False)

    def _rule(
        self, weights: tf.Tensor, gradient: tf.Tensor, scale: tf.Tensor, lr: tf.Tensor, go: tf.Tensor
    ) -> tf.Tensor:
        settings, slots, count = self._settings, self._slots, self._count + 1
        decoupled = settings.name in ("adamw", "muon")
        default_decay = 0.01 if decoupled else 0.0
        decay = (
            default_decay if settings.weight_decay is None else settings.weight_decay
        ) * self._group.decays
        gradient *= scale
        if decay and not decoupled:
            gradient += decay * weights

        new = {}
        if settings.name == "sgd":
            direction = gradient
            if settings.momentum:
                direction = new["momentum"] = settings.momentum * slots["momentum"] + gradient
        elif shape := self._group.matrix:
            first = settings.betas[0]
            new["mean"] = first * slots["mean"] + (1 - first) * gradient
            ahead = tf.reshape(first * new["mean"] + (1 - first) * gradient, [-1, *shape])
            # Scaled to the usual size of AdamW's step, so that one rate serves both (Liu et al. 2025).
            direction = 0.2 * math.sqrt(max(shape)) * tf.reshape(orthogonalise(ahead), [-1])
        else:
            first, second = settings.betas
            new["mean"] = first * slots["mean"] + (1 - first) * gradient
            new["variance"] = second * slots["variance"] + (1 - second) * tf.square(gradient)
            spread = tf.sqrt(new["variance"] / (1 - tf.pow(second, count))) + settings.epsilon
            direction = new["mean"] / (1 - tf.pow(first, count)) / spread
        if decay and decoupled:
            direction += decay * weights
        updated = weights - lr * self._group.lr_multiplier * direction

        if self._average_steps:
            # Early on, the window is the last fifth or so of the run, so the random start soon leaves it.
            share = tf.clip_by_value(5 / count, 1 / self._average_steps, 1.0)
            new["average"] = (1 - share) * slots["average"] + share * updated
        for name, value in new.items():
            slots[name].assign(tf.where(go, value, slots[name]))
        self._count.assign(tf.where(go, count, self._count))
        return tf.where(go, updated, weights)

    def _by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        pieces = np.split(flat, np.cumsum(self._group.sizes)[:-1])
        named = zip(self._group.weights.items(), pieces, strict=True)
        return {name: piece.reshape(weight.shape) for (name, weight), piece in named}

    def averages(self) -> dict[str, np.ndarray]:
        """The running average of each weight, once there is one."""
        return self._by_name(self._slots["average"].numpy()) if self._count.numpy() else {}

    def state(self) -> dict[str, np.ndarray]:
        """Arrays named `slot/weight`, so that they do not depend on how weights are grouped."""
        state = {f"count/{name}": np.asarray(self._count.numpy()) for name in self._group.weights}
        for slot, flat in self._slots.items():
            state |= {f"{slot}/{name}": value for name, value in self._by_name(flat.numpy()).items()}
        return state

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        """Take up `state`. Averaging or momentum that was off starts from the weights, or from rest."""
        names = list(self._group.weights)
        self._count.assign(state[f"count/{names[0]}"])
        for slot, flat in self._slots.items():
            if f"{slot}/{names[0]}" in state:
                flat.assign(np.concatenate([state[f"{slot}/{name}"].ravel() for name in names]))
            elif slot == "average":
                flat.assign(np.concatenate([w.numpy().ravel() for w in self._group.weights.values()]))
