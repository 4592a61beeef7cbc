"""One update: `accumulate`, which can be run again, and then `apply`, which runs exactly once.

Neither reads anything back from the devices. `read` does, for an update that may lie several back.
"""

import contextlib
import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.adapt import Parameters
from asrkit.config import Config
from asrkit.data import Batch
from asrkit.errors import DeviceError
from asrkit.layers import Clock
from asrkit.optim import NORMS, LearningRate
from asrkit.run import LATEST, Variant
from asrkit.runtime import Runtime, is_out_of_memory, without_grappler
from asrkit.training import _asserts
from asrkit.training._apply import Applier, Stepped
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._gradients import Accumulator, Traced
from asrkit.training._guard import FIRST_LOSS_SCALE, Guard
from asrkit.training._sums import Tally, Totals

MicroBatches = Sequence[Sequence[Batch]]  # A batch for each micro-batch and local replica.


class Launched(NamedTuple):
    """An update that the devices may still be working on."""

    clock: Clock
    lr: float
    stepped: Stepped
    failures: list[list[tf.Tensor]]


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What came of an update. It is the same on every worker, but for `faults`."""

    applied: bool
    overflowed: bool  # The loss scale was too large, and has been halved. The update must be made again.
    halted: bool  # The devices take no more updates until `carry_on`.
    loss_scale: float
    metrics: dict[str, float]
    bad_input: bool
    faults: dict[int, str]  # This worker's utterances that failed a check.
    squares: tf.Tensor  # Of each weight's norms. They stay on the device unless they are logged.


class TrainStep:
    """Updates a model's weights.

    Args:
        trace_key: With one, the traced graphs are kept for a restart.

    Attributes:
        is_whole: False while a step is being taken, and for good if it failed part-way.
    """

    def __init__(
        self,
        parameters: Parameters,
        runtime: Runtime,
        config: Config,
        total_steps: int,
        front: FrozenFront | None = None,
        trace_key: object = None,
    ) -> None:
        self.parameters, self.model = parameters, parameters.model
        self.rate = LearningRate(config.optimizer, total_steps)
        self.scales_loss = self.model.encoder.compute_dtype == "float16"
        self.is_whole = True
        guard = Guard(FIRST_LOSS_SCALE if self.scales_loss else 1)
        self._applier = Applier(parameters, runtime, config, guard, trace_key)
        self.accumulator = Accumulator(parameters, runtime, config, front, self._applier.guards, trace_key)
        self._counters = [
            weight
            for name, weight in parameters.not_learnable().items()
            if name.partition("/")[0] in self.model.heads
        ]
        with tf.device(runtime.devices[0]):
            self._in_earnest = {flag: tf.constant(flag) for flag in (False, True)}
        # Grappler takes seconds to rewrite these graphs. On a CPU, XLA leaves it nothing to gain.
        skips_grappler = config.train.xla and runtime.target == "cpu"
        self._running = without_grappler if skips_grappler else contextlib.nullcontext

    def update(self, micro_batches: MicroBatches, step: int, epoch: int = 0) -> Outcome:
        """Make an update, and wait for it. `step` updates came before this one."""
        while True:
            launched = self.launch(micro_batches, self.clock(step, epoch))
            outcome = self.read(launched)
            if outcome.halted:
                self.carry_on()
            if outcome.applied:
                return outcome
            if not outcome.overflowed:
                return self.with_faults(outcome, launched, micro_batches)

    def launch(self, micro_batches: MicroBatches, clock: Clock) -> Launched:
        """Hand an update to the devices. If they have halted, it changes nothing."""
        return self.apply(self.accumulate(micro_batches, clock), clock)

    def clock(self, step: int, epoch: int = 0) -> Clock:
        return Clock(step, epoch, step / max(self.rate.total_steps, 1))

    @property
    def last_clock(self) -> Clock:
        """For trials: by the last update, whatever is going to thaw has thawed."""
        return self.clock(max(self.rate.total_steps - 1, 0))

    def accumulate(self, micro_batches: MicroBatches, clock: Clock) -> Totals:
        """Sum losses and gradients. No other worker and no weight is touched, so it can be retried."""
        with self._running():
            return self.accumulator(micro_batches, clock, self.rate(clock))

    def apply(self, totals: Totals, clock: Clock) -> Launched:
        """Sum over all replicas, and step unless something is not finite."""
        self.is_whole = False
        stepped = self._step(totals, clock, in_earnest=True)
        self._move_unlearned(totals.moved, stepped.applied)
        self.is_whole = True
        return Launched(clock, totals.lr, stepped, totals.failures)

    def rehearse(self, totals: Totals) -> None:
        """Go through `apply` for the last update, change nothing, and wait for it."""
        self._step(totals, self.last_clock, in_earnest=False).report.numpy()

    def _step(self, totals: Totals, clock: Clock, *, in_earnest: bool) -> Stepped:
        graph = self.apply_graph(self.parameters.is_thawed(clock.step))
        try:
            with self._running():
                return graph(totals.sums, totals.rates, self._in_earnest[in_earnest])
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            raise DeviceError(  # Not an error that the trainer retries, which could step some weights twice.
                "Out of memory in the optimizer's step, which no split of the batch can help. Checkpoints "
                "are intact. Freeze part of the model, use finetune.lora, or set train.average_steps=0."
            ) from error

    def _move_unlearned(self, statistics: Mapping[str, tf.Tensor], applied: tf.Tensor) -> None:
        """Layers' statistics and heads' counters go on only with an update that was applied."""
        for name, value in statistics.items():
            weight = self.parameters.everything[name]
            weight.value.assign(tf.where(applied, value, weight.value))
        before = [tf.identity(weight.value) for weight in self._counters]
        self.model.count_update()
        for weight, value in zip(self._counters, before, strict=True):
            weight.value.assign(tf.where(applied, weight.value, value))

    def read(self, launched: Launched) -> Outcome:
        """Wait for an update."""
        applied, overflowed, halted, norm, loss_scale, *counted = launched.stepped.report.numpy().tolist()
        tally, traced = Tally.of(counted), self.traced(self.parameters.is_thawed(launched.clock.step))
        metrics = {name: x / max(tally.targets, 1) for name, x in zip(traced.terms, tally.terms, strict=True)}
        return Outcome(
            applied=bool(applied),
            overflowed=bool(overflowed),
            halted=bool(halted),
            loss_scale=loss_scale,
            metrics=metrics | {"gradient_norm": norm, "lr": launched.lr},
            bad_input=tally.bad_rows > 0,
            faults={},
            squares=launched.stepped.squares,
        )

    def with_faults(self, outcome: Outcome, launched: Launched, micro_batches: MicroBatches) -> Outcome:
        """The outcome of an update that has failed, with the utterances at fault."""
        traced = self.traced(self.parameters.is_thawed(launched.clock.step))
        if not traced.checks:
            return outcome
        verdicts = [
            (batch, failures[number])
            for number, batches in enumerate(micro_batches)
            for batch, failures in zip(batches, launched.failures, strict=True)
        ]
        faults = _asserts.faults(verdicts, traced.checks, len(traced.terms))
        return dataclasses.replace(outcome, faults=faults)

    @property
    def guard(self) -> Guard:
        return Guard(*self._applier.guards[0].numpy().tolist())

    @guard.setter
    def guard(self, guard: Guard) -> None:
        for variable in self._applier.guards:
            variable.assign(np.array(guard, np.float32))

    def carry_on(self) -> None:
        """Let devices that have halted take updates again."""
        self.guard = self.guard._replace(halted=0)

    def block_norms(self, outcome: Outcome) -> dict[str, float]:
        """Of the weights, the gradient and the update of each block that learns: `update_norm/ctc/output`."""
        sums: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(NORMS)))
        for name, squares in zip(
            self.parameters.stepped_names(True), outcome.squares.numpy().T, strict=False
        ):
            sums["/".join(name.split("/")[:-1][:2])] += squares
        return {
            f"{norm}/{block}": math.sqrt(sums[block][row])
            for row, norm in enumerate(NORMS)
            for block in sorted(sums)
        }

    def traced(self, thawed: bool) -> Traced:
        return self.accumulator.trace(thawed, None)

    def accumulate_graph(self, thawed: bool) -> Any:
        return self.traced(thawed).graph

    def apply_graph(self, thawed: bool) -> Any:
        gradients = sum(stack.size for stack in self.parameters.active(thawed))
        return self._applier.graph(thawed, gradients + Tally.size(len(self.traced(thawed).terms)))

    @contextlib.contextmanager
    def finished_weights(self, variant: Variant = LATEST) -> Iterator[None]:
        """Let the model hold what would be shipped, with LoRA merged in."""
        finished, weights = self.finished_values(variant), self.parameters.everything
        replaced = {name: weights[name].numpy() for name in finished}
        try:
            self.parameters.assign(finished)
            yield
        finally:
            self.parameters.assign(replaced)

    def finished_values(self, variant: Variant = LATEST) -> dict[str, np.ndarray]:
        """Those of the finished model's weights that differ from the ones in training."""
        averages = self._applier.averages() if variant.averaged else {}
        return self.parameters.finished(averages, variant.start_share)

    def finished_from(
        self, weights: Mapping[str, np.ndarray], state: Mapping[str, np.ndarray], variant: Variant
    ) -> dict[str, np.ndarray]:
        """All of the finished model's weights at another step, from its checkpoint's weights and state."""
        values = {**weights, **self._unmerged(state)}
        if variant.averaged:
            values |= self._applier.optimizer.stored_averages(state)
        return self.parameters.finished(values, variant.start_share)

    def _unmerged(self, state: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        names = [*self.parameters.unshipped(), *self.parameters.lora.adapted]
        return {name: state[f"unmerged/{name}"] for name in names}

    def state(self) -> dict[str, np.ndarray]:
        """All that training changes beside the model's weights."""
        state = {f"unmerged/{name}": weight.numpy() for name, weight in self.parameters.unshipped().items()}
        guard = self.guard
        scale = np.array([guard.loss_scale, guard.updates_at_scale])
        return state | self._applier.state() | {"loss_scale": scale}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.parameters.assign(self._unmerged(state))
        self._applier.restore(state)
        if self.scales_loss:
            self.guard = Guard(*state["loss_scale"])
