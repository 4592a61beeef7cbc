"""The first half of an update: each replica sums the losses and gradients of its micro-batches.

It holds no collective and changes no weight, so it can be run again.
"""

import concurrent.futures
import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from asrkit._tensorflow import collector_paused
from asrkit.adapt import Parameters
from asrkit.config import Config
from asrkit.data import Batch, batch_spec
from asrkit.layers import AttentionKind, Clock, Dependence, clock_at, fold, learning, probing
from asrkit.optim import flatten
from asrkit.runtime import (
    Runtime,
    fusing_attention,
    graph_options,
    in_few_programs,
    kept_trace,
    repeat_function_names,
)
from asrkit.training import _asserts
from asrkit.training._copies import device_copies
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._guard import Guard
from asrkit.training._half_precision import gradients_of, half_kernels
from asrkit.training._sums import Totals


class Sizes(NamedTuple):
    """Of a batch."""

    rows: int
    samples: int
    labels: int

    @classmethod
    def of(cls, batch: Batch) -> "Sizes":
        rows, samples = batch.audio.shape
        return cls(rows, samples, batch.labels.shape[1])


class Sums(NamedTuple):
    """One batch's part of `Totals`."""

    vector: tf.Tensor
    rate: tf.Tensor
    failures: tf.Tensor | None = None
    moved: Mapping[str, tf.Tensor] = {}


class Traced(NamedTuple):
    """One replica's computation, and what tracing it showed.

    Attributes:
        graph: From a batch, a seed, the rate and the clock, and the optional inputs to `Sums`. Where several
            GPUs share it, it takes the variables too.
        terms, checks: The names of the loss's terms, and of what can be wrong with a row.
        has_batch_scalar: Whether a layer adds a loss that is one number for a whole batch.
    """

    graph: Any
    terms: Sequence[str]
    has_batch_scalar: bool
    checks: Sequence[str] = ()


class Accumulator:
    """`guards` hold the loss scale, on each device that holds weights.

    Attributes:
        fused_attention: The kinds of attention that cuDNN runs. It needs a trace for each shape of batch.
    """

    def __init__(
        self,
        parameters: Parameters,
        runtime: Runtime,
        config: Config,
        front: FrozenFront | None,
        guards: Sequence[tf.Variable],
        trace_key: object,
    ) -> None:
        self._parameters, self._runtime, self._config = parameters, runtime, config
        self._front, self._guards, self._trace_key = front, guards, trace_key
        self.fused_attention: frozenset[AttentionKind] = frozenset()
        self._copies = device_copies(parameters.everything)
        self._threads = concurrent.futures.ThreadPoolExecutor(len(runtime.devices), "replica")
        self._shapes_seen: set[tuple] = set()
        # CPU replicas share memory and cores anyway, so they share one device's compiled programs too.
        self._hosts = [0 if runtime.target == "cpu" else local for local in range(len(runtime.devices))]
        self.trace = functools.cache(self._trace)
        self._bound = functools.cache(self._bind)

    def __call__(self, micro_batches: Sequence[Sequence[Batch]], clock: Clock, rate: float) -> Totals:
        """Run a batch for each micro-batch and local replica."""
        thawed, devices = self._parameters.is_thawed(clock.step), self._runtime.devices
        sizes = Sizes.of(micro_batches[0][0])
        graphs = [self._bound(thawed, host, sizes if self.fused_attention else None) for host in self._hosts]

        def run_replica(local: int) -> tuple[Sums, list[tf.Tensor]]:
            total, failures = None, []
            for number, batch in enumerate(batches[local] for batches in micro_batches):
                key = [self._config.seed, clock.step, number, self._runtime.local_replicas[local]]
                with tf.device("CPU"):  # Making them on a GPU would wait for all that it has been given.
                    seed = tf.constant(np.random.SeedSequence(key).generate_state(1)[0] >> 1, tf.int64)
                    scalars = tf.constant([rate, *clock], tf.float32)
                with tf.device(devices[self._hosts[local]]):
                    sums = graphs[local](batch, seed, scalars, self._optional_inputs(batch))
                    total = sums.vector if total is None else sums.vector + total
                failures += [] if sums.failures is None else [sums.failures]
            return sums._replace(vector=total), failures

        shape = thawed, sizes
        # A new shape is compiled by the first device alone, so that the others find it in the cache.
        results = [run_replica(0)] if len(devices) == 1 or shape not in self._shapes_seen else []
        running = [self._threads.submit(run_replica, local) for local in range(len(results), len(devices))]
        concurrent.futures.wait(running)  # If one has failed, a retry must not meet the others.
        results += [future.result() for future in running]
        self._shapes_seen.add(shape)
        vectors, rates, _, moved = zip(*(sums for sums, _ in results), strict=True)
        return Totals(list(vectors), rate, list(rates), [each for _, each in results], self._averaged(moved))

    def _averaged(self, moved: Sequence[Mapping[str, tf.Tensor]]) -> dict[str, tf.Tensor]:
        """What a user's layers have assigned to their own weights, over the replicas."""
        values = dict(moved[0])
        for name, value in values.items():
            if value.dtype.is_floating:
                mean = tf.add_n([each[name] for each in moved]) / len(moved)
                values[name] = tf.where(
                    tf.math.is_finite(mean), mean, self._parameters.everything[name].value
                )
        return values

    def _optional_inputs(self, batch: Batch) -> dict[str, tf.Tensor]:
        return {"front_output": self._front(batch)} if self._front else {}

    def _input_specs(self, sizes: Sizes | None) -> list[Any]:
        batch, optional = batch_spec(), {"front_output": self._front.spec} if self._front else {}
        if sizes:
            widths = {"audio": [sizes.samples], "labels": [sizes.labels]}
            shapes = ([sizes.rows, *widths.get(name, [])] for name in Batch._fields)
            batch = Batch(*(tf.TensorSpec(shape, x.dtype) for shape, x in zip(shapes, batch, strict=True)))
            frames = int(self._parameters.model.output_lengths(np.array([sizes.samples]))[0])
            optional = {
                k: tf.TensorSpec([sizes.rows, frames, x.shape[2]], x.dtype) for k, x in optional.items()
            }
        return [batch, tf.TensorSpec([], tf.int64), tf.TensorSpec([1 + len(Clock._fields)]), optional]

    def _variables(self, local: int) -> list[tf.Variable]:
        """A device's guard, and then its weights."""
        local = min(local, len(self._guards) - 1)
        return [self._guards[local], *self._copies[local].values()]

    @collector_paused()
    def _bind(self, thawed: bool, local: int, sizes: Sizes | None) -> Any:
        """The shared graph with one device's variables."""
        graph = self.trace(thawed, sizes).graph
        if not any(self._hosts):
            return graph

        def accumulate(*inputs: Any) -> Any:
            with tf.device(self._runtime.devices[local]):
                return graph(self._variables(local), *inputs)

        return tf.function(accumulate, autograph=False).get_concrete_function(*self._input_specs(sizes))

    @collector_paused()
    def _trace(self, thawed: bool, sizes: Sizes | None) -> Traced:
        """For batches of these `sizes`, or of any."""
        self._parameters.mark_trainable(thawed)
        # A call from another graph takes TensorFlow seconds to trace, which one device can be spared.
        shared = [self._variables(0)] if any(self._hosts) else []
        arguments = [*shared, *self._input_specs(sizes)]
        fused = sorted(self.fused_attention) if sizes else []
        graph, notes = kept_trace(
            self._trace_key and (self._trace_key, "accumulate", thawed, sizes, fused),
            functools.partial(self._trace_anew, thawed, fused, arguments),
            arguments=arguments,
            variables=self._variables(0),
            outputs=Sums,
        )
        return Traced(graph, **notes)

    def _trace_anew(self, thawed: bool, fused: list[AttentionKind], arguments: list[Any]) -> tuple[Any, dict]:
        """The graph, and the other fields of `Traced`."""
        repeat_function_names()
        notes: dict[str, Any] = {}

        def replica_sums(variables: list[tf.Variable], *inputs: Any) -> Sums:
            train, target = self._config.train, self._runtime.target
            guard, *weights = map(tf.convert_to_tensor, variables)

            def compute(guard: tf.Tensor, weights: list[tf.Tensor], *inputs: Any) -> Sums:
                values = dict(zip(self._parameters.everything, weights, strict=True))
                return self._replica_sums(notes, thawed, Guard(*tf.unstack(guard)), values, *inputs)

            with (
                graph_options(xla=train.xla, target=target, recompute=train.recompute),
                fusing_attention(fused),
            ):
                if train.xla and target == "gpu":
                    return in_few_programs(compute, guard, weights, *inputs)
                return compute(guard, weights, *inputs)

        if any(self._hosts):
            return tf.function(replica_sums, autograph=False).get_concrete_function(*arguments), notes
        function = tf.function(lambda *inputs: replica_sums(self._variables(0), *inputs), autograph=False)
        with tf.device(self._runtime.devices[0]):
            return function.get_concrete_function(*arguments), notes

    def _replica_sums(
        self,
        notes: dict[str, Any],
        thawed: bool,
        guard: Guard,
        values: dict[str, tf.Tensor],
        batch: Batch,
        seed: tf.Tensor,
        scalars: tf.Tensor,
        optional: dict[str, tf.Tensor],
    ) -> Sums:
        parameters, asserts = self._parameters, self._config.asserts
        model, objective = parameters.model, parameters.objective
        rate, *time = tf.unstack(scalars)
        learned = {name: values[name] for name in parameters.stepped_names(thawed)}
        known = {id(self._front.block): optional["front_output"]} if self._front else {}
        watching: Any = probing() if asserts == "full" else contextlib.nullcontext([])
        half = half_kernels(parameters, values, learned)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([learned, [half[name] for name in half.keys() & learned.keys()]])
            standing, adapters = parameters.lora.in_training(values, learned)
            mapping = [(parameters.everything[name], value) for name, value in standing.items()]
            rounded = {id(parameters.everything[name]): x for name, x in half.items()}
            with (
                watching as probes,
                keras.StatelessScope(
                    mapping + self._generator_states(fold(seed, 0)), collect_losses=True
                ) as scope,
                learning(adapters, learned.values(), known, rounded),
                clock_at(Clock(*time)),
            ):
                losses, counts = objective(batch, model=model, seed=fold(seed, 1), training=True)
                from_audio = Dependence([batch.audio])
                added = [*model.losses, *objective.losses]
                notes["has_batch_scalar"] = any(not loss.shape.rank and loss in from_audio for loss in added)
            total = tf.reduce_sum(losses["loss"]) * guard.loss_scale
        gradients = gradients_of(tape, total, learned, half)

        terms = notes["terms"] = sorted(losses, key=lambda name: name != "loss")
        failures, bad_rows = None, tf.zeros([])
        if asserts != "off":
            of_input = _asserts.input_checks(model, batch)
            checks = of_input + _asserts.finiteness_checks(losses, probes)
            notes["checks"] = [name for name, _ in checks]
            failures = _asserts.first_failures(checks, batch)
            bad_rows = tf.reduce_sum(tf.cast(failures < len(of_input), tf.float32))
        tally = [tf.reduce_sum(counts), bad_rows, *(tf.reduce_sum(losses[name]) for name in terms)]
        after = {name: scope.get_current_value(parameters.everything[name]) for name in standing}
        moved = {name: value for name, value in after.items() if value is not standing[name]}
        return Sums(flatten([*gradients, *tally]), rate, failures, moved)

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
