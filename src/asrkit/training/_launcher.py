"""Handing updates to the devices ahead of their results, and reading those afterwards."""

import contextlib
import dataclasses
from collections import deque
from collections.abc import Generator, Iterator

import tensorflow as tf

from asrkit.data import Position, Split, TrainingData, Update
from asrkit.errors import DeviceError
from asrkit.runtime import Runtime, is_out_of_memory
from asrkit.training._pace import Pace
from asrkit.training._prefetch import on_devices
from asrkit.training._preflight import finer
from asrkit.training._step import Launched, Outcome, TrainStep


class Launcher:
    """It keeps no launched batch. The batch plan is pure, so one that is needed again is read again.

    Attributes:
        split: It gets finer if memory runs out.
    """

    def __init__(
        self, step: TrainStep, data: TrainingData, runtime: Runtime, split: Split, *, prefetches: bool
    ) -> None:
        self._step, self._data, self._runtime, self.split = step, data, runtime, split
        self._prefetches = prefetches and runtime.target == "gpu"
        self._updates: Generator[Update, None, None] | None = None
        self._launched: deque[tuple[Update, Launched]] = deque()

    @property
    def is_ahead(self) -> bool:
        """Whether the weights may have updates that `collect` has not given out."""
        return bool(self._launched)

    def launch(self, step: int, start: Position, pace: Pace) -> bool:
        """Launch the update after `step` others. False if it did not fit, and must be launched again.

        Args:
            start: That of the first update which has not been collected.
        """
        if self._updates is None:
            self._updates = self._data.updates(self.split, start)
            if self._prefetches:
                self._updates = on_devices(self._updates, self._runtime.devices)
        with pace.timing("waiting"):
            update = next(self._updates)
        try:
            with pace.timing("learning"):
                launched = self._step.launch(
                    update.micro_batches, self._step.clock(step, update.position.epoch)
                )
        except tf.errors.OpError as error:
            if not is_out_of_memory(error):
                raise
            self._make_room(step, error)
            return False
        self._launched.append((dataclasses.replace(update, micro_batches=[]), launched))
        pace.advance(update.seconds)
        return True

    def _make_room(self, step: int, error: tf.errors.OpError) -> None:
        if self._runtime.worker_count > 1:
            raise DeviceError(
                f"Out of memory at step {step + 1}. Start all workers again with "
                f"train.accumulation_steps={2 * self.split.accumulation_steps}."
            ) from error
        self.close()
        if not self.is_ahead:  # Those that are ahead must be collected with the split that they had.
            self.split = finer(self.split, self._data, error)

    def collect(self, pace: Pace) -> Iterator[tuple[Update, Outcome]]:
        """The launched updates that count, in order. One that has failed comes with its batches."""
        while self._launched:
            update, launched = self._launched[0]
            with pace.timing("learning"):
                outcome = self._step.read(launched)
            if not outcome.applied and not outcome.overflowed:
                update = self._read_again(update.position)
                outcome = self._step.with_faults(outcome, launched, update.micro_batches)
            self._launched.popleft()
            if outcome.halted:  # The devices have let the later ones pass.
                self._launched.clear()
                self.close()
                self._step.carry_on()
            if not outcome.overflowed:
                yield update, outcome

    def _read_again(self, position: Position) -> Update:
        with contextlib.closing(self._data.updates(self.split, position)) as updates:
            return next(updates)

    def close(self) -> None:
        """Stop reading. The next launch starts again."""
        if self._updates is not None:
            self._updates.close()
            self._updates = None
