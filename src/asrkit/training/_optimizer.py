"""The second half of an update: one sum over all replicas, and a step of every copy of the weights."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._tensorflow import collector_paused
from asrkit.config import Config
from asrkit.runtime import Runtime, repeat_function_names
from asrkit.training._parameters import Group, Parameters, flatten, unflatten
from asrkit.training._sums import Tally
from asrkit.training._update_rules import Slots

Variables = dict[str, tf.Variable]  # A group's slots, its running `average` and its `count` of updates.


class Optimizer:
    """The update rule's state, and the running average of the weights, on each device that holds weights."""

    def __init__(self, parameters: Parameters, runtime: Runtime, config: Config) -> None:
        self._parameters, self._runtime = parameters, runtime
        self._settings, self._average_steps = config.optimizer, config.train.average_steps
        self._state: list[list[Variables]] = []
        for device in runtime.devices[: parameters.copies]:
            with tf.device(device):
                self._state.append([self._new_variables(group) for group in parameters.groups])
        self._fused_step = tf.function(self._step_groups, jit_compile=config.train.xla, autograph=False)
        self.graph = functools.cache(self._trace)

    def _new_variables(self, group: Group) -> Variables:
        names = [*group.rule.slots, "average"] if self._average_steps else group.rule.slots
        variables = {name: tf.Variable(tf.zeros([sum(group.sizes)]), trainable=False) for name in names}
        return variables | {"count": tf.Variable(0.0, trainable=False)}

    @collector_paused()
    def _trace(self, thawed: bool, size: int) -> Any:
        """`(sums, scalars)` to `[applied, gradient norm, *tally]`. Each of `sums` has `size` entries."""
        repeat_function_names()
        runtime, groups = self._runtime, self._parameters.active(thawed)
        vector, scalars = tf.TensorSpec([size]), tf.TensorSpec([3])

        def variables(local: int) -> tuple[list[list[tf.Variable]], list[Variables]]:
            weights = [[self._parameters.copy(w, local) for w in group.weights.values()] for group in groups]
            return weights, self._state[local][: len(groups)]  # Groups that wait come last.

        step_copy = self._step_copy
        if self._parameters.copies > 1:  # Traced once, with the variables as arguments, for all devices.
            step_copy = tf.function(step_copy, autograph=False).get_concrete_function(
                *variables(0), vector, scalars
            )

        def all_reduce(own: tf.Tensor) -> tf.Tensor:
            # An argument has no device, and the all-reduce needs one: `identity` gives it the replica's.
            return tf.distribute.get_replica_context().all_reduce("sum", tf.identity(own))

        def apply(sums: list[tf.Tensor], scalars: tf.Tensor) -> tf.Tensor:
            if runtime.replicas > 1:
                per_replica = runtime.strategy.experimental_distribute_values_from_function(
                    lambda context: sums[context.replica_id_in_sync_group % len(sums)]
                )
                sums = runtime.strategy.experimental_local_results(
                    runtime.strategy.run(all_reduce, (per_replica,))
                )
            reports = []
            for local in range(self._parameters.copies):
                with tf.device(runtime.devices[local]):
                    reports.append(step_copy(*variables(local), sums[local], scalars))
            return reports[0]

        return tf.function(apply, autograph=False).get_concrete_function(
            [vector] * len(runtime.devices), scalars
        )

    def _step_copy(
        self, weights: list[list[tf.Variable]], state: list[Variables], sums: tf.Tensor, scalars: tf.Tensor
    ) -> tf.Tensor:
        groups = self._parameters.groups[: len(weights)]
        lr, loss_scale, in_earnest = tf.unstack(scalars)
        *gradients, rest = tf.split(sums, [sum(group.sizes) for group in groups] + [-1])
        tally = Tally.of(rest)
        scale = 1 / (tf.maximum(tally.targets, 1.0) * loss_scale)
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients])) * scale
        sound = tf.math.is_finite(norm) & tf.math.is_finite(tally.loss) & (tally.bad_rows <= 0)
        if limit := self._settings.clip_norm:
            scale *= limit / tf.maximum(norm, limit)
        go = sound & (in_earnest > 0)
        stepped = self._fused_step([flatten(own) for own in weights], state, gradients, scale, lr, go)
        for group, own, updated in zip(groups, weights, stepped, strict=True):
            for weight, value in zip(own, unflatten(updated, group.shapes), strict=True):
                weight.assign(value, read_value=False)
        return tf.concat([[tf.cast(sound, tf.float32), norm], rest], 0)

    def _step_groups(
        self,
        weights: list[tf.Tensor],
        state: list[Variables],
        gradients: list[tf.Tensor],
        *scalars: tf.Tensor,
    ) -> list[tf.Tensor]:
        parts = zip(self._parameters.groups, weights, state, gradients, strict=False)
        return [self._step_group(*part, *scalars) for part in parts]

    def _step_group(
        self,
        group: Group,
        weights: tf.Tensor,
        state: Variables,
        gradient: tf.Tensor,
        scale: tf.Tensor,
        lr: tf.Tensor,
        go: tf.Tensor,
    ) -> tf.Tensor:
        """The group's weights after a step along `gradient * scale`. Unless `go`, nothing changes."""
        rule, count = group.rule, state["count"] + 1
        decay = rule.default_decay if self._settings.weight_decay is None else self._settings.weight_decay
        decay = decay if group.decays else 0.0
        gradient *= scale
        if decay and not rule.decoupled_decay:
            gradient += decay * weights
        slots: Slots = {name: state[name].read_value() for name in rule.slots}
        direction, slots = rule.direction(gradient, slots, weights=weights, count=count, shapes=group.shapes)
        if decay and rule.decoupled_decay:
            direction += decay * weights
        updated = weights - lr * group.lr_multiplier * direction

        after = {**slots, "count": count}
        if self._average_steps:
            # Early on, the window is the last fifth or so of the run, so the random start soon leaves it.
            share = tf.clip_by_value(5 / count, 1 / self._average_steps, 1.0)
            after["average"] = (1 - share) * state["average"] + share * updated
        for name, value in after.items():
            state[name].assign(tf.where(go, value, state[name]))
        return tf.where(go, updated, weights)

    def averages(self) -> dict[str, np.ndarray]:
        """The running average of each weight that has one yet."""
        averages: dict[str, np.ndarray] = {}
        for group, state in zip(self._parameters.groups, self._state[0], strict=True):
            if state["count"].numpy():
                averages |= _by_name(group, state["average"].numpy())
        return averages

    def state(self) -> dict[str, np.ndarray]:
        """Arrays named `slot/weight`, so that they do not depend on how weights are grouped."""
        arrays: dict[str, np.ndarray] = {}
        for group, state in zip(self._parameters.groups, self._state[0], strict=True):
            for slot, variable in state.items():
                flat = np.asarray(variable.numpy())
                pieces = dict.fromkeys(group.weights, flat) if slot == "count" else _by_name(group, flat)
                arrays |= {f"{slot}/{name}": piece for name, piece in pieces.items()}
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Take up `state`. Averaging or momentum that was off starts from the weights, or from rest."""
        for states in self._state:
            for group, state in zip(self._parameters.groups, states, strict=True):
                first = next(iter(group.weights))
                for slot, variable in state.items():
                    if slot == "count":
                        variable.assign(arrays[f"count/{first}"])
                    elif f"{slot}/{first}" in arrays:
                        variable.assign(_joined([arrays[f"{slot}/{name}"] for name in group.weights]))
                    elif slot == "average":
                        variable.assign(_joined([weight.numpy() for weight in group.weights.values()]))


def _joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(array) for array in arrays])


def _by_name(group: Group, flat: np.ndarray) -> dict[str, np.ndarray]:
    pieces = np.split(flat, np.cumsum(group.sizes)[:-1])
    named = zip(group.weights, pieces, group.shapes, strict=True)
    return {name: piece.reshape(shape) for name, piece, shape in named}
