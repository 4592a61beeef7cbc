"""The training loop."""

from collections.abc import Generator, Sequence

import tensorflow as tf

from asrkit._console import log
from asrkit.data import Position, Split, TrainingData, Update
from asrkit.errors import DeviceError, TrainingError
from asrkit.runtime import Runtime
from asrkit.training._display import Pace, showing_pace
from asrkit.training._health import flat_loss
from asrkit.training._keeper import Keeper
from asrkit.training._monitor import Monitor
from asrkit.training._preflight import finer
from asrkit.training._progress import Progress
from asrkit.training._records import Records, save_batches
from asrkit.training._run import Callback, Run
from asrkit.training._update import Outcome, Updater

_UTTERANCES_NAMED = 8


class Loop:
    def __init__(
        self,
        run: Run,
        runtime: Runtime,
        monitor: Monitor,
        data: TrainingData,
        updater: Updater,
        progress: Progress,
        keeper: Keeper,
        records: Records | None,
        callbacks: Sequence[Callback],
    ) -> None:
        self._run, self._runtime, self._monitor, self._data = run, runtime, monitor, data
        self._updater, self._progress, self._keeper, self._records = updater, progress, keeper, records
        self._settings, self._callbacks = run.config.train, callbacks
        self._warned_of_flat_loss = False

    def is_over(self) -> bool:
        return self._progress.step >= self._settings.max_steps or self._keeper.out_of_patience

    def train(self, split: Split) -> None:
        progress, settings = self._progress, self._settings
        progress.bad_updates = min(progress.bad_updates, settings.max_bad_updates - 1)
        for callback in self._callbacks:
            callback.on_start(self._run)
        if self._run.config.init_from and not progress.step:
            self._evaluate()
        self._updates = self._read(split)
        try:
            with self._monitor.phase("training"), showing_pace(settings.max_steps) as pace:
                while not self.is_over() and not self._asked_to_stop():
                    self._take_step(pace)
                    if progress.step % settings.eval_every == 0:
                        self._evaluate()
                    # A checkpoint amid bad updates would push out the good ones.
                    if progress.step % settings.checkpoint_every == 0 and not progress.bad_updates:
                        self._keeper.checkpoint()
        finally:
            self._updates.close()
        if self._keeper.out_of_patience:
            log.info("Stopping early: no better dev score in %d evaluations.", progress.stale_evaluations)

    def finish(self) -> None:
        self._evaluate()
        self._keeper.checkpoint()
        self._updater.merge()
        self._keeper.show_result()
        for callback in self._callbacks:
            callback.on_end(self._run)

    def _read(self, split: Split) -> Generator[Update, None, None]:
        self._split, progress = split, self._progress
        progress.replicas, progress.accumulation_steps = split.replicas, split.accumulation_steps
        return self._data.updates(split, Position(progress.epoch, progress.update_in_epoch))

    def _asked_to_stop(self) -> bool:
        """Whether a callback on any worker has asked. A signal or scarce memory checkpoints, and raises."""
        monitor = self._monitor
        answers = self._runtime.gather([monitor.stop_reason, monitor.stop_signal, self._run.should_stop])
        for worker, (reason, signal, _) in enumerate(answers):
            if reason:
                self._keeper.checkpoint()
                monitor.stop_reason = (
                    reason if worker == self._runtime.worker_index else f"worker {worker}: {reason}"
                )
                stop = TrainingError(
                    f"Stopped at step {self._progress.step}, with a checkpoint: {monitor.stop_reason}. "
                    "The same command resumes."
                )
                stop.exit_code = 128 + signal if signal else 1
                raise stop
        return any(asked for _, _, asked in answers)

    def _take_step(self, pace: Pace) -> None:
        progress, settings = self._progress, self._settings
        if self._records and settings.profile:
            self._records.profile(settings.profile[0] <= progress.step + 1 <= settings.profile[1])
        update, outcome = self._learn()
        self._run.step = progress.step = progress.step + 1
        progress.epoch, progress.update_in_epoch = update.next_position
        self._monitor.beat(progress.step)
        if outcome.applied:
            progress.bad_updates = 0
            progress.add(outcome.metrics)
        else:
            self._report_failure(update, outcome)
        pace.advance(progress.step, update.seconds, progress.recent_loss)
        for callback in self._callbacks:
            callback.on_update(self._run, outcome.metrics)
        if progress.step % settings.log_every == 0 or progress.step == settings.max_steps:
            self._log(pace, update, outcome)

    def _learn(self) -> tuple[Update, Outcome]:
        while True:
            update = next(self._updates)
            try:
                return update, self._updater.update(update.micro_batches, self._progress.step)
            except tf.errors.ResourceExhaustedError as error:
                if self._runtime.worker_count > 1:
                    raise DeviceError(
                        f"Out of memory at step {self._progress.step + 1}. Start all workers again with "
                        f"train.accumulation_steps={2 * self._split.accumulation_steps}."
                    ) from error
                self._updates.close()
                self._updates = self._read(finer(self._split, self._data, error))

    def _log(self, pace: Pace, update: Update, outcome: Outcome) -> None:
        extras = {"lr": outcome.metrics["lr"], "epoch": update.position.epoch, "audio_rate": pace.audio_rate}
        if self._settings.precision == "float16":
            extras["loss_scale"] = self._updater.loss_scale
        metrics: dict[str, float | None] = {"loss": None, **self._progress.take_means(), **extras}
        if self._records:
            self._records.write(self._progress.step, metrics)
        pace.show_line(self._progress.step, metrics)
        if not self._warned_of_flat_loss and (warning := flat_loss(self._run.config, self._progress)):
            self._warned_of_flat_loss = True
            log.warning("%s", warning)

    def _evaluate(self) -> None:
        if metrics := self._keeper.evaluate():
            self._run.best_score = self._keeper.best_score
            for callback in self._callbacks:
                callback.on_evaluation(self._run, metrics)

    def _report_failure(self, update: Update, outcome: Outcome) -> None:
        progress, name_of = self._progress, self._data.utterance_id
        faults = [fault for found in self._runtime.gather(list(outcome.faults.items())) for fault in found]
        names = [f"{name_of(index)} ({fault})" for index, fault in faults] or list(
            map(name_of, update.indices)
        )
        listed = ", ".join(names[:_UTTERANCES_NAMED])
        listed += f" and {len(names) - _UTTERANCES_NAMED} more" * (len(names) > _UTTERANCES_NAMED)
        worker = f"-worker-{self._runtime.worker_index}" * (self._runtime.worker_count > 1)
        batches = [batch for micro_batch in update.micro_batches for batch in micro_batch]
        file = save_batches(
            self._run.config.run_dir / "bad_batches", f"step-{progress.step:08d}{worker}", batches
        )
        evidence = f"{'At fault' if faults else 'It held'}: {listed}." + (
            f" The batch is in {file}." if file else ""
        )
        if outcome.bad_input:
            raise TrainingError(f"Update {progress.step} failed a check on its input. {evidence}")

        progress.bad_updates += 1
        loss, norm = outcome.metrics["loss"], outcome.metrics["gradient_norm"]
        log.warning(
            "Skipped update %d, which is not finite (loss %g, gradient norm %g). %s",
            progress.step,
            loss,
            norm,
            evidence,
        )
        if progress.bad_updates >= self._settings.max_bad_updates:
            hint = (
                ""
                if self._run.config.asserts == "full"
                else " With asserts=full, the layer at fault is named."
            )
            raise TrainingError(
                f"{progress.bad_updates} updates in a row were not finite (train.max_bad_updates), so the "
                f"run stops. Checkpoints are intact.{hint}"
            )
