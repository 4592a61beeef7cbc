"""The second half of an update: one sum over all replicas, and a step of every copy of the weights."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit._tensorflow import collector_paused
from asrkit.adapt import Parameters
from asrkit.config import Config
from asrkit.optim import Optimizer, flatten, unflatten
from asrkit.runtime import Runtime, kept_trace, repeat_function_names
from asrkit.training._copies import device_copies
from asrkit.training._guard import Guard, judge
from asrkit.training._sums import Tally


class Stepped(NamedTuple):
    """What an update leaves on the first device."""

    applied: tf.Tensor
    report: tf.Tensor  # [*verdict, gradient norm, loss scale, *tally]
    squares: tf.Tensor  # Of each weight's norms.


class Applier:
    """Holds the optimizer's state, and the guard's, on each device that holds weights."""

    def __init__(
        self, parameters: Parameters, runtime: Runtime, config: Config, guard: Guard, trace_key: object
    ) -> None:
        self._parameters, self._runtime = parameters, runtime
        self._trace_key = (
            trace_key if runtime.replicas == 1 else None
        )  # An all-reduce's keys are a process's.
        clipping = parameters.rule.clipping(config.optimizer.clip_norm)
        self.optimizer = Optimizer(parameters.stacks, clipping, config.optimizer, config.train.average_steps)
        self._judge = functools.partial(
            judge, scales_loss=guard.loss_scale > 1, most_bad=config.train.max_bad_updates
        )
        self._copies = device_copies(parameters.everything)[: len(runtime.devices)]
        self._states, self.guards = [], []
        for device in runtime.devices[: len(self._copies)]:
            with tf.device(device):
                self._states.append(self.optimizer.new_state())
                self.guards.append(tf.Variable(np.array(guard, np.float32), trainable=False))
        self._fused_step = tf.function(self._step, jit_compile=config.train.xla, autograph=False)
        self.graph = functools.cache(self._trace)

    @collector_paused()
    def _trace(self, thawed: bool, size: int) -> Any:
        """From each replica's `size` sums and its rate, and whether this is in earnest, to `Stepped`."""
        count = len(self._runtime.devices)
        specs = [tf.TensorSpec([size])] * count, [tf.TensorSpec([])] * count, tf.TensorSpec([], tf.bool)
        return kept_trace(
            self._trace_key and (self._trace_key, "apply", thawed, size),
            lambda: (self._trace_anew(thawed, *specs), None),
            arguments=specs,
            variables=tf.nest.flatten([self._copies[0], self._states[0], self.guards[0]]),
            outputs=Stepped,
        )[0]

    def _trace_anew(
        self, thawed: bool, vectors: list[tf.TensorSpec], scalars: list[tf.TensorSpec], flag: tf.TensorSpec
    ) -> Any:
        repeat_function_names()
        runtime, stacks = self._runtime, self._parameters.active(thawed)

        def variables(local: int) -> tuple[list[list[tf.Variable]], dict, tf.Variable]:
            weights = [[self._copies[local][name] for name in stack.names] for stack in stacks]
            return weights, self._states[local], self.guards[local]

        step_copy = self._step_copy
        if len(self._copies) > 1:  # Traced once, with the variables as arguments, for all devices.
            step_copy = tf.function(step_copy, autograph=False).get_concrete_function(
                *variables(0), vectors[0], scalars[0], flag
            )

        def all_reduce(own: tf.Tensor) -> tf.Tensor:
            # An argument has no device, and the all-reduce needs one: `identity` gives it the replica's.
            return tf.distribute.get_replica_context().all_reduce("sum", tf.identity(own))

        def apply(sums: list[tf.Tensor], rates: list[tf.Tensor], in_earnest: tf.Tensor) -> Stepped:
            if runtime.replicas > 1:
                per_replica = runtime.strategy.experimental_distribute_values_from_function(
                    lambda context: sums[context.replica_id_in_sync_group % len(sums)]
                )
                sums = runtime.strategy.experimental_local_results(
                    runtime.strategy.run(all_reduce, (per_replica,))
                )
            results = []
            for local in range(len(self._copies)):
                with tf.device(runtime.devices[local]):
                    results.append(step_copy(*variables(local), sums[local], rates[local], in_earnest))
            return results[0]

        return tf.function(apply, autograph=False).get_concrete_function(vectors, scalars, flag)

    def _step_copy(
        self,
        weights: list[list[tf.Variable]],
        state: dict,
        guard: tf.Variable,
        sums: tf.Tensor,
        lr: tf.Tensor,
        in_earnest: tf.Tensor,
    ) -> Stepped:
        stacks = self._parameters.stacks[: len(weights)]
        *gradients, tally = tf.split(sums, [stack.size for stack in stacks] + [-1])
        squared_norm = 2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients])
        flat = list(map(flatten, weights))
        stepped, result = self._fused_step(state, guard, flat, gradients, squared_norm, tally, lr, in_earnest)
        for stack, own, updated in zip(stacks, weights, stepped, strict=True):
            for weight, value in zip(own, unflatten(updated, [stack.shape] * len(own)), strict=True):
                weight.assign(value, read_value=False)
        return result

    def _step(
        self,
        state: dict,
        guard: tf.Variable,
        weights: list[tf.Tensor],
        gradients: list[tf.Tensor],
        squared_norm: tf.Tensor,
        counted: tf.Tensor,
        lr: tf.Tensor,
        in_earnest: tf.Tensor,
    ) -> tuple[list[tf.Tensor], Stepped]:
        """The optimizer's step between flat vectors. Inside XLA, a reshape costs nothing."""
        before, tally = Guard(*tf.unstack(guard)), Tally.of(counted)
        scale = 1 / (tf.maximum(tally.targets, 1.0) * before.loss_scale)
        norm = tf.sqrt(squared_norm) * scale
        verdict, after = self._judge(before, tally, norm, in_earnest)
        guard.assign(tf.stack(after))

        shapes = [stack.stacked_shape for stack in self._parameters.stacks[: len(weights)]]
        stepped, squares = self.optimizer.step(
            state,
            [tf.reshape(x, shape) for x, shape in zip(weights, shapes, strict=True)],
            [tf.reshape(x, shape) * scale for x, shape in zip(gradients, shapes, strict=True)],
            norm=norm,
            lr=lr,
            go=verdict.applied,
        )
        report = tf.concat([tf.cast(tf.stack(verdict), tf.float32), [norm, after.loss_scale], counted], 0)
        return [tf.reshape(x, [-1]) for x in stepped], Stepped(verdict.applied, report, squares)

    def averages(self) -> dict[str, np.ndarray]:
        return self.optimizer.averages(self._states[0])

    def state(self) -> dict[str, np.ndarray]:
        return self.optimizer.arrays(self._states[0])

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for state in self._states:
            self.optimizer.restore(state, arrays, lambda name: self._parameters.everything[name].numpy())
