"""The first half of an update: each replica sums the losses and gradients of its micro-batches.

It holds no collective and changes no trained weight, so it can be run again.
"""

import concurrent.futures
import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asrkit._tensorflow import collector_paused
from asrkit.adapt import Parameters
from asrkit.config import Config
from asrkit.data import Batch, batch_spec
from asrkit.layers import Clock, Dependence, clock_at, fold, learning, probing
from asrkit.optim import flatten
from asrkit.runtime import Runtime, graph_options, repeat_function_names
from asrkit.training import _asserts
from asrkit.training._copies import device_copies
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._sums import Totals


@dataclasses.dataclass
class Traced:
    """One replica's computation, and what tracing it showed.

    Attributes:
        graph: From a batch, a seed, the loss scale, the clock and the optional inputs to the sums. Where
            several GPUs share it, it takes the variables too.
        terms, checks: The names of the loss's terms, and of what can be wrong with a row.
        has_batch_scalar: Whether a layer adds a loss that is one number for a whole batch.
    """

    graph: Any = None
    terms: list[str] = dataclasses.field(default_factory=list)
    checks: list[str] = dataclasses.field(default_factory=list)
    has_batch_scalar: bool = False


class Accumulator:
    def __init__(
        self,
        parameters: Parameters,
        runtime: Runtime,
        config: Config,
        front: FrozenFront | None,
    ) -> None:
        self._parameters, self._runtime, self._config = parameters, runtime, config
        self._front = front
        self._copies = device_copies(parameters.everything)
        self._threads = concurrent.futures.ThreadPoolExecutor(len(runtime.devices), "replica")
        self._shapes_seen: set[tuple] = set()
        # CPU replicas share memory and cores anyway, so they share one device's compiled programs too.
        self._hosts = [0 if runtime.target == "cpu" else local for local in range(len(runtime.devices))]
        self.trace = functools.cache(self._trace)
        self._bound = functools.cache(self._bind)

    def __call__(self, micro_batches: Sequence[Sequence[Batch]], clock: Clock, loss_scale: float) -> Totals:
        """Run a batch for each micro-batch and local replica."""
        thawed, devices = self._parameters.is_thawed(clock.step), self._runtime.devices
        graphs = [self._bound(thawed, host) for host in self._hosts]

        def run_replica(local: int) -> tuple[tf.Tensor, list[tuple[Batch, tf.Tensor]]]:
            total, verdicts = None, []
            with tf.device(devices[self._hosts[local]]):
                scalars = tf.constant([loss_scale, *clock], tf.float32)
                for number, batch in enumerate(batches[local] for batches in micro_batches):
                    key = [self._config.seed, clock.step, number, self._runtime.local_replicas[local]]
                    seed = tf.constant(np.random.SeedSequence(key).generate_state(1)[0] >> 1, tf.int64)
                    inputs = batch, seed, scalars, self._optional_inputs(batch)
                    sums, failures, moved = graphs[local](*inputs)
                    total = sums if total is None else sums + total
                    verdicts += [] if failures is None else [(batch, failures)]
                    statistics[local] = moved
            return total, verdicts

        statistics: list[dict[str, tf.Tensor]] = [{} for _ in devices]
        shape = thawed, *micro_batches[0][0].audio.shape, micro_batches[0][0].labels.shape[1]
        # A new shape is compiled by the first device alone, so that the others find it in the cache.
        results = [run_replica(0)] if len(devices) == 1 or shape not in self._shapes_seen else []
        running = [self._threads.submit(run_replica, local) for local in range(len(results), len(devices))]
        concurrent.futures.wait(running)  # If one has failed, a retry must not meet the others.
        results += [future.result() for future in running]
        self._shapes_seen.add(shape)
        self._keep_statistics(statistics)
        return Totals([total for total, _ in results], [each for _, verdicts in results for each in verdicts])

    def _keep_statistics(self, statistics: list[dict[str, tf.Tensor]]) -> None:
        """Store what a user's layer has assigned to its own weights, such as a moving mean."""
        for name in statistics[0]:
            weight, value = self._parameters.everything[name], statistics[0][name]
            if value.dtype.is_floating:
                mean = tf.add_n([moved[name] for moved in statistics]) / len(statistics)
                value = tf.where(tf.math.is_finite(mean), mean, weight.value)
            weight.assign(value)

    def _optional_inputs(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"front_output": self._front(batch)} if self._front else {}

    def _input_specs(self) -> list[Any]:
        optional = {"front_output": self._front.spec} if self._front else {}
        return [batch_spec(), tf.TensorSpec([], tf.int64), tf.TensorSpec([1 + len(Clock._fields)]), optional]

    def _variables(self, local: int) -> list[tf.Variable]:
        return list(self._copies[min(local, len(self._copies) - 1)].values())

    @collector_paused()
    def _bind(self, thawed: bool, local: int) -> Any:
        """The shared graph with one device's variables."""
        graph = self.trace(thawed).graph
        if not any(self._hosts):
            return graph

        def accumulate(*inputs: Any) -> Any:
            with tf.device(self._runtime.devices[local]):
                return graph(self._variables(local), *inputs)

        return tf.function(accumulate, autograph=False).get_concrete_function(*self._input_specs())

    @collector_paused()
    def _trace(self, thawed: bool) -> Traced:
        self._parameters.mark_trainable(thawed)
        repeat_function_names()
        traced = Traced()

        def replica_sums(variables: list[tf.Variable], *inputs: Any) -> Any:
            train = self._config.train
            with graph_options(xla=train.xla, target=self._runtime.target, recompute=train.recompute):
                values = dict(
                    zip(self._parameters.everything, map(tf.convert_to_tensor, variables), strict=True)
                )
                return self._replica_sums(traced, thawed, values, *inputs)

        if any(self._hosts):
            function = tf.function(replica_sums, autograph=False)
            traced.graph = function.get_concrete_function(self._variables(0), *self._input_specs())
        else:  # A call from another graph takes TensorFlow seconds to trace, which one device can be spared.
            function = tf.function(lambda *inputs: replica_sums(self._variables(0), *inputs), autograph=False)
            with tf.device(self._runtime.devices[0]):
                traced.graph = function.get_concrete_function(*self._input_specs())
        return traced

    def _replica_sums(
        self,
        traced: Traced,
        thawed: bool,
        values: dict[str, tf.Tensor],
        batch: Batch,
        seed: tf.Tensor,
        scalars: tf.Tensor,
        optional: dict[str, tf.Tensor],
    ) -> tuple[tf.Tensor, tf.Tensor | None, dict[str, tf.Tensor]]:
        """The sums, each row's first failed check, and the weights that layers have assigned to."""
        parameters, asserts = self._parameters, self._config.asserts
        model, objective = parameters.model, parameters.objective
        loss_scale, *time = tf.unstack(scalars)
        learned = {name: values[name] for name in parameters.stepped_names(thawed)}
        known = {id(self._front.block): optional["front_output"]} if self._front else {}
        watching: Any = probing() if asserts == "full" else contextlib.nullcontext([])
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(learned)
            standing, adapters = parameters.lora.in_training(values, learned)
            mapping = [(parameters.everything[name], value) for name, value in standing.items()]
            with (
                watching as probes,
                keras.StatelessScope(
                    mapping + self._generator_states(fold(seed, 0)), collect_losses=True
                ) as scope,
                learning(adapters, learned.values(), known),
                clock_at(Clock(*time)),
            ):
                losses, counts = objective(batch, model=model, seed=fold(seed, 1), training=True)
                from_audio = Dependence([batch.audio])
                added = [*model.losses, *objective.losses]
                traced.has_batch_scalar = any(not loss.shape.rank and loss in from_audio for loss in added)
            total = tf.reduce_sum(losses["loss"]) * loss_scale
        gradients = tape.gradient(total, list(learned.values()), unconnected_gradients="zero")

        traced.terms = sorted(losses, key=lambda name: name != "loss")
        failures, bad_rows = None, tf.zeros([])
        if asserts != "off":
            of_input = _asserts.input_checks(model, batch)
            checks = of_input + _asserts.finiteness_checks(losses, probes)
            traced.checks = [name for name, _ in checks]
            failures = _asserts.first_failures(checks, batch)
            bad_rows = tf.reduce_sum(tf.cast(failures < len(of_input), tf.float32))
        tally = [tf.reduce_sum(counts), bad_rows, *(tf.reduce_sum(losses[name]) for name in traced.terms)]
        after = {name: scope.get_current_value(parameters.everything[name]) for name in standing}
        moved = {name: value for name, value in after.items() if value is not standing[name]}
        return flatten([*gradients, *tally]), failures, moved

    def _generator_states(self, seed: tf.Tensor) -> list[tuple[keras.Variable, tf.Tensor]]:
        """Have a Keras `Dropout` draw from `seed`, so that it differs by replica and resumes exactly."""
        model, weights = self._parameters.model, set(map(id, self._parameters.everything.values()))
        owners = (
            model.encoder,
            model.frontend,
            *model.heads.values(),
            model.augment,
            self._parameters.objective,
        )
        variables = [variable for owner in owners if owner is not None for variable in owner.variables]
        states = [each for each in variables if id(each) not in weights and tuple(each.shape) == (2,)]
        return [(each, tf.cast(tf.stack([fold(seed, i), 0]), each.dtype)) for i, each in enumerate(states)]
