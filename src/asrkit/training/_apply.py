"""The second half of an update: one sum over all replicas, and a step of every copy of the weights."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._tensorflow import collector_paused
from asrkit.adapt import Parameters
from asrkit.config import Config
from asrkit.optim import Optimizer, flatten, unflatten
from asrkit.runtime import Runtime, repeat_function_names
from asrkit.training._copies import device_copies
from asrkit.training._sums import Tally


class Applier:
    """Holds the optimizer's state on each device that holds weights."""

    def __init__(self, parameters: Parameters, runtime: Runtime, config: Config) -> None:
        self._parameters, self._runtime = parameters, runtime
        clipping = parameters.rule.clipping(config.optimizer.clip_norm)
        self.optimizer = Optimizer(parameters.stacks, clipping, config.optimizer, config.train.average_steps)
        self._copies = device_copies(parameters.everything)[: len(runtime.devices)]
        self._states = []
        for device in runtime.devices[: len(self._copies)]:
            with tf.device(device):
                self._states.append(self.optimizer.new_state())
        self._fused_step = tf.function(self._step, jit_compile=config.train.xla, autograph=False)
        self.graph = functools.cache(self._trace)

    @collector_paused()
    def _trace(self, thawed: bool, size: int) -> Any:
        """From each replica's `size` sums and `[lr, loss scale, in earnest]`, to a report and the norms.

        The report is `[applied, gradient norm, *tally]`.
        """
        repeat_function_names()
        runtime, stacks = self._runtime, self._parameters.active(thawed)
        vector, scalars = tf.TensorSpec([size]), tf.TensorSpec([3])

        def variables(local: int) -> tuple[list[list[tf.Variable]], dict]:
            return [[self._copies[local][name] for name in stack.names] for stack in stacks], self._states[
                local
            ]

        step_copy = self._step_copy
        if len(self._copies) > 1:  # Traced once, with the variables as arguments, for all devices.
            step_copy = tf.function(step_copy, autograph=False).get_concrete_function(
                *variables(0), vector, scalars
            )

        def all_reduce(own: tf.Tensor) -> tf.Tensor:
            # An argument has no device, and the all-reduce needs one: `identity` gives it the replica's.
            return tf.distribute.get_replica_context().all_reduce("sum", tf.identity(own))

        def apply(sums: list[tf.Tensor], scalars: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            if runtime.replicas > 1:
                per_replica = runtime.strategy.experimental_distribute_values_from_function(
                    lambda context: sums[context.replica_id_in_sync_group % len(sums)]
                )
                sums = runtime.strategy.experimental_local_results(
                    runtime.strategy.run(all_reduce, (per_replica,))
                )
            reports = []
            for local in range(len(self._copies)):
                with tf.device(runtime.devices[local]):
                    reports.append(step_copy(*variables(local), sums[local], scalars))
            return reports[0]

        return tf.function(apply, autograph=False).get_concrete_function(
            [vector] * len(runtime.devices), scalars
        )

    def _step_copy(
        self, weights: list[list[tf.Variable]], state: dict, sums: tf.Tensor, scalars: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        stacks = self._parameters.stacks[: len(weights)]
        lr, loss_scale, in_earnest = tf.unstack(scalars)
        *gradients, rest = tf.split(sums, [stack.size for stack in stacks] + [-1])
        tally = Tally.of(rest)
        scale = 1 / (tf.maximum(tally.targets, 1.0) * loss_scale)
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients])) * scale
        sound = tf.math.is_finite(norm) & tf.math.is_finite(tally.loss) & (tally.bad_rows <= 0)
        go = sound & (in_earnest > 0)
        stepped, squares = self._fused_step(
            state, list(map(flatten, weights)), gradients, scale, norm, lr, go
        )
        for stack, own, updated in zip(stacks, weights, stepped, strict=True):
            for weight, value in zip(own, unflatten(updated, [stack.shape] * len(own)), strict=True):
                weight.assign(value, read_value=False)
        return tf.concat([[tf.cast(sound, tf.float32), norm], rest], 0), squares

    def _step(
        self,
        state: dict,
        weights: list[tf.Tensor],
        gradients: list[tf.Tensor],
        scale: tf.Tensor,
        norm: tf.Tensor,
        lr: tf.Tensor,
        go: tf.Tensor,
    ) -> tuple[list[tf.Tensor], tf.Tensor]:
        """The optimizer's step between flat vectors. Inside XLA, a reshape costs nothing."""
        shapes = [stack.stacked_shape for stack in self._parameters.stacks[: len(weights)]]
        stepped, squares = self.optimizer.step(
            state,
            [tf.reshape(x, shape) for x, shape in zip(weights, shapes, strict=True)],
            [tf.reshape(x, shape) * scale for x, shape in zip(gradients, shapes, strict=True)],
            norm=norm,
            lr=lr,
            go=go,
        )
        return [tf.reshape(x, [-1]) for x in stepped], squares

    def averages(self) -> dict[str, np.ndarray]:
        return self.optimizer.averages(self._states[0])

    def state(self) -> dict[str, np.ndarray]:
        return self.optimizer.arrays(self._states[0])

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for state in self._states:
            self.optimizer.restore(state, arrays, lambda name: self._parameters.everything[name].numpy())
