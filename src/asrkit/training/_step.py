"""One update: `accumulate`, which can be run again, and then `apply`, which runs exactly once."""

import contextlib
import dataclasses
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.adapt import Parameters
from asrkit.config import Config
from asrkit.data import Batch
from asrkit.errors import DeviceError
from asrkit.layers import Clock
from asrkit.optim import NORMS, LearningRate
from asrkit.run import LATEST, Variant
from asrkit.runtime import Runtime, without_grappler
from asrkit.training import _asserts
from asrkit.training._apply import Applier
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._gradients import Accumulator, Traced
from asrkit.training._sums import Tally, Totals

_FIRST_LOSS_SCALE, _LARGEST_LOSS_SCALE, _LOSS_SCALE_PATIENCE = 2.0**10, 2.0**16, 1000
# A cuDNN RNN whose reserve space or workspace is refused says only that its call failed.
_FAILED_ALLOCATION = re.compile(
    r"out of memory|OOM when|ALLOC(ATION)?_FAILED|(fail\w*|unable) to allocate"
    r"|Failed to call \w*Rnn(For|Back)ward",
    re.IGNORECASE,
)


def is_out_of_memory(error: tf.errors.OpError) -> bool:
    """cuDNN and cuBLAS report a workspace that cannot be allocated as an internal or unknown error."""
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return True
    return _FAILED_ALLOCATION.search(error.message) is not None


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What came of an update. It is the same on every worker, but for `faults`."""

    applied: bool
    metrics: dict[str, float]
    bad_input: bool
    faults: dict[int, str]  # This worker's utterances that failed a check.
    squares: tf.Tensor  # Of each weight's norms. They stay on the device unless they are logged.


class TrainStep:
    """Updates a model's weights.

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
    ) -> None:
        self.parameters, self.model = parameters, parameters.model
        self.rate = LearningRate(config.optimizer, total_steps)
        self.scales_loss = self.model.encoder.compute_dtype == "float16"
        self.loss_scale, self._updates_at_scale = _FIRST_LOSS_SCALE if self.scales_loss else 1.0, 0
        self.is_whole = True
        self._accumulator = Accumulator(parameters, runtime, config, front)
        self._applier = Applier(parameters, runtime, config)
        # Grappler takes seconds to rewrite these graphs. On a CPU, XLA leaves it nothing to gain.
        skips_grappler = config.train.xla and runtime.target == "cpu"
        self._running = without_grappler if skips_grappler else contextlib.nullcontext

    def update(self, micro_batches: Sequence[Sequence[Batch]], step: int, epoch: int = 0) -> Outcome:
        """Learn from a batch per micro-batch and local replica. `step` updates came before this one."""
        clock = self.clock(step, epoch)
        while True:
            outcome = self.apply(self.accumulate(micro_batches, clock), clock)
            loss_is_sound = math.isfinite(outcome.metrics["loss"]) and not outcome.bad_input
            if outcome.applied or not loss_is_sound or self.loss_scale <= 1:
                break
            self.loss_scale, self._updates_at_scale = self.loss_scale / 2, 0  # Only the gradient overflowed.
        if outcome.applied:
            self.model.count_update()
        if outcome.applied and self.scales_loss:
            self._updates_at_scale += 1
            if self._updates_at_scale >= _LOSS_SCALE_PATIENCE:
                self.loss_scale, self._updates_at_scale = min(2 * self.loss_scale, _LARGEST_LOSS_SCALE), 0
        return outcome

    def clock(self, step: int, epoch: int = 0) -> Clock:
        return Clock(step, epoch, step / max(self.rate.total_steps, 1))

    @property
    def last_clock(self) -> Clock:
        """For trials: by the last update, whatever is going to thaw has thawed."""
        return self.clock(max(self.rate.total_steps - 1, 0))

    def accumulate(self, micro_batches: Sequence[Sequence[Batch]], clock: Clock) -> Totals:
        """Sum losses and gradients. No other worker or trained weight is touched, so it can be retried."""
        with self._running():
            return self._accumulator(micro_batches, clock, self.loss_scale)

    def apply(self, totals: Totals, clock: Clock, *, rehearse: bool = False) -> Outcome:
        """Sum over all replicas, and step unless something is not finite. A rehearsal changes nothing."""
        lr, thawed = self.rate(clock), self.parameters.is_thawed(clock.step)
        graph, scalars = self.apply_graph(thawed), [lr, self.loss_scale, float(not rehearse)]
        self.is_whole = rehearse
        try:
            with self._running():
                report, squares = graph(totals.sums, tf.constant(scalars, tf.float32))
                applied, norm, *rest = report.numpy().tolist()
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            raise DeviceError(  # Not an error that the trainer retries, which could step some weights twice.
                "Out of memory in the optimizer's step, which no split of the batch can help. Checkpoints "
                "are intact. Freeze part of the model, use finetune.lora, or set train.average_steps=0."
            ) from error
        self.is_whole = True

        tally, traced = Tally.of(rest), self.traced(thawed)
        metrics = {name: x / max(tally.targets, 1) for name, x in zip(traced.terms, tally.terms, strict=True)}
        faults = {} if applied else _asserts.faults(totals.verdicts, traced.checks, len(traced.terms))
        metrics |= {"gradient_norm": norm, "lr": lr}
        return Outcome(bool(applied), metrics, tally.bad_rows > 0, faults, squares)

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
        return self._accumulator.trace(thawed)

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
        return (
            state
            | self._applier.state()
            | {"loss_scale": np.array([self.loss_scale, self._updates_at_scale])}
        )

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self.parameters.assign(self._unmerged(state))
        self._applier.restore(state)
        if self.scales_loss:
            scale, updates = state["loss_scale"]
            self.loss_scale, self._updates_at_scale = float(scale), int(updates)
