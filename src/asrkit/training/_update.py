"""One update: `accumulate` for each micro-batch, with no collective, then `apply`, with one."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from asrkit._tensorflow import collector_paused
from asrkit.config import Config
from asrkit.data import Batch, batch_spec
from asrkit.layers import fold, probing
from asrkit.models import SpeechModel, label_counts
from asrkit.runtime import Runtime, graph_options, repeat_function_names, without_grappler
from asrkit.training import _checks
from asrkit.training._optimizer import GroupOptimizer, flatten, learning_rate
from asrkit.training._parameters import Parameters

_FIRST_LOSS_SCALE, _LARGEST_LOSS_SCALE, _LOSS_SCALE_PATIENCE = 2.0**10, 2.0**16, 1000


@dataclasses.dataclass(frozen=True)
class Totals:
    """This worker's part of an update.

    Attributes:
        sums: For each replica, one vector: the gradients, the target count, the rows with unusable input,
            and the loss's terms.
        verdicts: Each batch, with the first check that each of its rows failed.
    """

    sums: list[tf.Tensor]
    verdicts: list[tuple[Batch, tf.Tensor]]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What came of an update. It is the same on every worker, but for `faults`."""

    applied: bool
    metrics: dict[str, float]
    bad_input: bool
    faults: dict[int, str]  # This worker's utterances that failed a check.


class Updater:
    def __init__(self, model: SpeechModel, parameters: Parameters, runtime: Runtime, config: Config) -> None:
        self.model, self.parameters, self._runtime, self._config = model, parameters, runtime, config
        self.loss_scale = _FIRST_LOSS_SCALE if config.train.precision == "float16" else 1.0
        self.updates_at_scale = 0
        self._optimizers = []
        for device in runtime.devices:
            with tf.device(device):
                settings = config.optimizer, config.train.average_steps, config.train.xla
                self._optimizers.append([GroupOptimizer(group, *settings) for group in parameters.groups])
        self.accumulate_graph = functools.cache(self._trace_accumulate)
        self.apply_graph = functools.cache(self._trace_apply)
        # Grappler takes seconds to rewrite these graphs. On a CPU, XLA leaves it nothing to gain.
        self._running = (
            without_grappler if config.train.xla and runtime.target == "cpu" else contextlib.nullcontext
        )
        self._terms: list[str] = []
        self._check_names: list[str] = []

    def update(self, micro_batches: Sequence[Sequence[Batch]], step: int) -> Outcome:
        """Learn from a batch per micro-batch and local replica. `step` updates came before this one."""
        while True:
            outcome = self.apply(self.accumulate(micro_batches, step), step)
            overflowed = (
                not outcome.applied and math.isfinite(outcome.metrics["loss"]) and not outcome.bad_input
            )
            if not overflowed or self.loss_scale <= 1:
                break
            self.loss_scale, self.updates_at_scale = self.loss_scale / 2, 0
        if outcome.applied:
            self.model.count_update()
            self.updates_at_scale += self._config.train.precision == "float16"
            if self.updates_at_scale >= _LOSS_SCALE_PATIENCE:
                self.loss_scale, self.updates_at_scale = min(2 * self.loss_scale, _LARGEST_LOSS_SCALE), 0
        return outcome

    def accumulate(self, micro_batches: Sequence[Sequence[Batch]], step: int) -> Totals:
        """Sum losses and gradients. No other worker or trained weight is touched, so it can be retried."""
        graph = self.accumulate_graph(self.parameters.is_thawed(step))
        sums: list[tf.Tensor] = []
        verdicts: list[tuple[Batch, tf.Tensor]] = []
        for number, batches in enumerate(micro_batches):
            keys = [[self._config.seed, step, number, replica] for replica in self._runtime.local_replicas]
            seeds = [np.random.SeedSequence(key).generate_state(1)[0] >> 1 for key in keys]
            with self._running():
                vectors, failures = graph(
                    list(batches), tf.constant(seeds, tf.int64), tf.constant(self.loss_scale)
                )
            for local, earlier in enumerate(sums):
                with tf.device(self._runtime.devices[local]):
                    vectors[local] += earlier
            sums = vectors
            verdicts += zip(batches, failures, strict=False)
        return Totals(sums, verdicts)

    def apply(self, totals: Totals, step: int, *, rehearse: bool = False) -> Outcome:
        """Sum over all replicas, and step unless something is not finite. A rehearsal changes nothing."""
        lr = learning_rate(self._config.optimizer, self._config.train.max_steps, step + 1)
        graph = self.apply_graph(self.parameters.is_thawed(step))
        with self._running():
            report = graph(totals.sums, tf.constant([lr, self.loss_scale, not rehearse], tf.float32))
        sound, norm, count, bad_rows, *terms = report.numpy().tolist()
        metrics = {name: term / max(count, 1) for name, term in zip(self._terms, terms, strict=True)}
        faults: dict[int, str] = {}
        for batch, failures in () if sound else totals.verdicts:
            faults |= _checks.audio_faults(batch)
            for index, failure in zip(batch.indices.numpy(), failures.numpy().astype(int), strict=True):
                # The loss's terms are checked last, and say less than a fault in the audio does.
                if failure < len(self._check_names) - len(self._terms) * (index in faults):
                    faults[int(index)] = self._check_names[failure]
        return Outcome(bool(sound), metrics | {"gradient_norm": norm, "lr": lr}, bad_rows > 0, faults)

    @collector_paused()
    def _trace_accumulate(self, thawed: bool) -> Any:
        strategy, count = self._runtime.strategy, len(self._runtime.devices)
        self.parameters.mark_trainable(thawed)
        repeat_function_names()

        def accumulate(batches: list[Batch], seeds: tf.Tensor, loss_scale: tf.Tensor) -> tuple[list, list]:
            inputs = self._per_replica([(batch, seeds[local]) for local, batch in enumerate(batches)])
            sums, failures = strategy.run(self._replica_sums, (*inputs, loss_scale, thawed))
            local = strategy.experimental_local_results
            return list(local(sums)), [] if failures is None else list(local(failures))

        signature = [batch_spec()] * count, tf.TensorSpec([count], tf.int64), tf.TensorSpec([])
        return tf.function(accumulate, autograph=False).get_concrete_function(*signature)

    def _per_replica(self, values: Sequence[Any]) -> Any:
        return self._runtime.strategy.experimental_distribute_values_from_function(
            lambda context: values[context.replica_id_in_sync_group % len(values)]
        )

    def _replica_sums(
        self, batch: Batch, seed: tf.Tensor, loss_scale: tf.Tensor, thawed: bool
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        train, asserts = self._config.train, self._config.asserts
        groups = self.parameters.active(thawed)
        learned = {
            name: tf.convert_to_tensor(w.value) for group in groups for name, w in group.weights.items()
        }
        with graph_options(xla=train.xla, target=self._runtime.target, recompute=train.recompute):
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(learned)
                watching: Any = probing() if asserts == "full" else contextlib.nullcontext([])
                with watching as probes, self._standing_in(self.parameters.effective(learned), fold(seed, 0)):
                    losses = self.model(batch, training=True, seed=fold(seed, 1))
                objective = tf.reduce_sum(losses["loss"]) * loss_scale
            gradients = tape.gradient(objective, list(learned.values()), unconnected_gradients="zero")

        failures, bad_rows = None, tf.zeros([])
        if asserts != "off":
            of_input = _checks.input_checks(self.model, batch)
            checks = of_input + _checks.finiteness_checks(losses, probes)
            self._check_names = [name for name, _ in checks]
            failures = _checks.first_failures(checks, batch)
            bad_rows = tf.reduce_sum(tf.cast(failures < len(of_input), tf.float32))
        self._terms = list(losses)
        return flatten(
            [
                *gradients,
                tf.reduce_sum(batch.weights * label_counts(batch)),
                bad_rows,
                *map(tf.reduce_sum, losses.values()),
            ]
        ), failures

    @contextlib.contextmanager
    def _standing_in(self, values: list[tuple[keras.Variable, tf.Tensor]], seed: tf.Tensor) -> Iterator[None]:
        """Have the model read `values` for its weights, and a user's Keras `Dropout` draw from `seed`."""
        encoder = self.model.encoder
        weights = set(map(id, encoder.weights))
        generators = [variable for variable in encoder.variables if id(variable) not in weights]
        generators = [variable for variable in generators if tuple(variable.shape) == (2,)]
        seeds = [(v, tf.cast(tf.stack([fold(seed, i), 0]), v.dtype)) for i, v in enumerate(generators)]
        given = {id(weight) for weight, _ in values}
        with keras.StatelessScope(values + seeds) as scope:
            yield
        for weight in encoder.weights:  # Moving statistics, in a user's layer.
            if id(weight) not in given and (moved := scope.get_current_value(weight)) is not None:
                weight.assign(tf.where(tf.math.is_finite(moved), moved, weight.value))

    @collector_paused()
    def _trace_apply(self, thawed: bool) -> Any:
        repeat_function_names()
        strategy, groups = self._runtime.strategy, self.parameters.active(thawed)
        sizes = [sum(group.sizes) for group in groups] + [2 + len(self._terms)]

        def all_reduce(vector: tf.Tensor) -> tf.Tensor:
            # An argument has no device, and the all-reduce needs one: `identity` gives it the replica's.
            return tf.distribute.get_replica_context().all_reduce("sum", tf.identity(vector))

        def apply(sums: list[tf.Tensor], scalars: tf.Tensor) -> tf.Tensor:
            if self._runtime.replicas > 1:
                sums = strategy.experimental_local_results(
                    strategy.run(all_reduce, (self._per_replica(sums),))
                )
            reports = []
            for local, device in enumerate(self._runtime.devices):
                with tf.device(device):
                    *gradients, tail = tf.split(sums[local], sizes)
                    reports.append(self._step_replica(local, gradients, tail, *tf.unstack(scalars)))
            return reports[0]

        signature = [tf.TensorSpec([sum(sizes)])] * len(self._runtime.devices), tf.TensorSpec([3])
        return tf.function(apply, autograph=False).get_concrete_function(*signature)

    def _step_replica(
        self,
        local: int,
        gradients: list[tf.Tensor],
        tail: tf.Tensor,
        lr: tf.Tensor,
        loss_scale: tf.Tensor,
        in_earnest: tf.Tensor,
    ) -> tf.Tensor:
        scale = 1 / (tf.maximum(tail[0], 1.0) * loss_scale)
        norm = tf.sqrt(2 * tf.add_n([tf.nn.l2_loss(gradient) for gradient in gradients])) * scale
        sound = tf.math.is_finite(norm) & tf.math.is_finite(tail[2]) & (tail[1] <= 0)
        if limit := self._config.optimizer.clip_norm:
            scale *= limit / tf.maximum(norm, limit)
        # Groups that wait come last, so the active ones are the first.
        for optimizer, group, gradient in zip(
            self._optimizers[local], self.parameters.groups, gradients, strict=False
        ):
            copies = [
                self._runtime.strategy.experimental_local_results(w.value)[local]
                for w in group.weights.values()
            ]
            optimizer.step(copies, gradient, scale, lr, sound & (in_earnest > 0))
        return tf.concat([[tf.cast(sound, tf.float32), norm], tail], 0)

    @contextlib.contextmanager
    def finished_weights(self, *, averaged: bool = False) -> Iterator[None]:
        """Let the model hold what would be shipped: LoRA merged in and, if asked, the running average."""
        replaced = self.merge(averaged=averaged)
        try:
            yield
        finally:
            for weight, value in replaced:
                weight.assign(value)

    def merge(self, *, averaged: bool = False) -> list[tuple[keras.Variable, np.ndarray]]:
        """`finished_weights` for good. Returns the values that it replaced."""
        learned = {name: weight.numpy() for name, weight in self.parameters.adapters.items()}
        for optimizer in self._optimizers[0] if averaged else ():
            learned |= optimizer.averages()
        values = self.parameters.effective(learned)
        replaced = [(weight, weight.numpy()) for weight, _ in values]
        for weight, value in values:
            weight.assign(value)
        return replaced

    def state(self) -> dict[str, np.ndarray]:
        """All that training holds beside the finished model."""
        state = {f"unmerged/{name}": weight.numpy() for name, weight in self.parameters.unmerged().items()}
        for optimizer in self._optimizers[0]:
            state |= optimizer.state()
        return state | {"loss_scale": np.array([self.loss_scale, self.updates_at_scale])}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        for name, weight in self.parameters.unmerged().items():
            weight.assign(state[f"unmerged/{name}"])
        for optimizers in self._optimizers:
            for optimizer in optimizers:
                optimizer.restore(state)
        if self._config.train.precision == "float16":
            self.loss_scale, self.updates_at_scale = (
                float(state["loss_scale"][0]),
                int(state["loss_scale"][1]),
            )
