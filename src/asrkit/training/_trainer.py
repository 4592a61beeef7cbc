"""The trainer: from the last checkpoint, or from nothing, to the best model."""

import contextlib
import dataclasses
from collections.abc import Generator, Sequence

import tensorflow as tf

from asrkit._console import log
from asrkit._files import surviving_folder
from asrkit.config import Config
from asrkit.data import Split, TooMuchSkippedError, Update
from asrkit.errors import DeviceError, RunError, TrainingError
from asrkit.pretrained import StoredModel
from asrkit.runtime import Runtime, audit, can_audit
from asrkit.store import read_model
from asrkit.training._callbacks import Callback, Run
from asrkit.training._checkpoints import Checkpoint, Checkpoints, read_checkpoint
from asrkit.training._display import Pace, show_evaluation, show_result, show_summary, showing_pace
from asrkit.training._failures import gather_evidence
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._logs import Logs, write_config, write_skipped
from asrkit.training._monitor import Monitor
from asrkit.training._prefetch import on_devices
from asrkit.training._preflight import conditions, finer, first_split, preflight
from asrkit.training._progress import Progress, Variant
from asrkit.training._run_files import DEV_BEST, DEV_START
from asrkit.training._saver import Saver
from asrkit.training._selection import Selector
from asrkit.training._step import Outcome, TrainStep, is_out_of_memory
from asrkit.training._task import Given, Task
from asrkit.training._warnings import collapsed_output, early_warnings, flat_loss

_SAMPLES_RECORDED = 8


class Trainer:
    """Every worker has one, and they go through the same methods in step. Only the chief writes."""

    def __init__(
        self, config: Config, runtime: Runtime, monitor: Monitor, given: Given, callbacks: Sequence[Callback]
    ) -> None:
        self.config, self.runtime, self.monitor, self.callbacks = config, runtime, monitor, callbacks
        checkpoints = Checkpoints(config.run_dir, config.train.keep_checkpoints)
        with monitor.phase("looking for a checkpoint"):
            checkpoint = self._find_checkpoint(checkpoints)
        self.task = task = self._set_up(given, checkpoint)
        self.progress = self._resumed_progress(checkpoint) if checkpoint else Progress()
        self.total_steps = task.total_steps(self.progress.step, self.progress.position)
        self.front = FrozenFront(task.parameters, runtime, config) if config.finetune.cache_frozen else None
        self.step = TrainStep(task.parameters, runtime, config, self.total_steps, self.front)
        if checkpoint:
            self.step.restore(checkpoint.arrays())
        monitor.beat(self.progress.step)

        self.selector = Selector(task, self.step, runtime, self.progress) if task.dev else None
        self.saver = self.logs = None
        if runtime.is_chief:
            write_config(config)
            self.saver = Saver(checkpoints, task, self.step)
            self.logs = Logs(config.run_dir, self.progress.step if checkpoint else None)
        self.run = Run(config, task.model, task.tokenizer, self.progress.step, is_chief=runtime.is_chief)
        self._saved = self._moment() if checkpoint else None
        self._warned_of_flat_loss = False

    def train(self) -> Run:
        with contextlib.ExitStack() as stack:
            stack.callback(self.task.parameters.unmark_trainable)
            if self.logs:
                stack.callback(self.logs.close)
            if self._saved:
                self._restore_model_folder()
            split = None if self._report_if_over() else self._rehearse()
            stack.enter_context(self.monitor.deferring_signals())
            try:
                if split:
                    self._loop(split)
                self._finish()
            except BaseException as error:
                self._save_what_is_sound()
                for callback in self.callbacks if split else ():
                    callback.on_error(self.run, error)
                raise
        for callback in self.callbacks:
            callback.on_end(self.run)
        return self.run

    # Before the first update.

    def _find_checkpoint(self, checkpoints: Checkpoints) -> Checkpoint | None:
        newest = checkpoints.newest() if self.runtime.is_chief else None
        if name := self.runtime.gather(newest.name if newest else None)[0]:
            return read_checkpoint(checkpoints.folder / name)
        run_dir = self.config.run_dir
        if surviving_folder(run_dir / "model").exists():
            raise RunError(
                f"{run_dir} holds a model but no checkpoint, and a new run would overwrite that model. "
                f"Choose a new run_dir; to start there from its weights, also set init_from={run_dir}."
            )
        return None

    def _set_up(self, given: Given, checkpoint: Checkpoint | None) -> Task:
        run_dir = self.config.run_dir
        try:
            task = Task(
                self.config, self.runtime, given=given, checkpoint=checkpoint, phase=self.monitor.phase
            )
        except TooMuchSkippedError as error:
            if self.runtime.is_chief:
                write_skipped(run_dir, error.skipped)
            raise TooMuchSkippedError(f"{error}\nThey are listed in {run_dir / 'skipped.jsonl'}.") from error
        if self.runtime.is_chief:
            write_skipped(run_dir, task.data.skipped)
        if task.data.skipped:
            log.info("They are listed in %s.", run_dir / "skipped.jsonl")
        return task

    def _resumed_progress(self, checkpoint: Checkpoint) -> Progress:
        progress = checkpoint.progress
        log.info("Resuming from step %d.", progress.step)
        is_beyond = progress.update_in_epoch >= self.task.data.updates_in_epoch(progress.epoch)
        if is_beyond or (self.task.plan_changed and progress.update_in_epoch):
            log.info("The batches are planned differently now, so the data goes on with the next epoch.")
            return dataclasses.replace(progress, epoch=progress.epoch + 1, update_in_epoch=0)
        return progress

    def _report_if_over(self) -> bool:
        if self._is_over():
            limits = [
                f"train.{key}" for key in ("max_steps", "max_epochs") if getattr(self.config.train, key)
            ]
            limits += ["train.patience"] if self._is_out_of_patience() else []
            log.info(
                "%s has finished, at step %d. To go on, raise %s.",
                self.config.run_dir,
                self.progress.step,
                " and ".join(limits),
            )
        return self._is_over()

    def _rehearse(self) -> Split:
        """Say what is going to happen, and try the worst of it."""
        task, runtime, progress = self.task, self.runtime, self.progress
        with self.monitor.phase("tracing the update"):
            split = first_split(task, runtime, self.step, progress)
        show_summary(task, runtime, split, self.total_steps)
        for warning in early_warnings(task, runtime, self.step.rate):
            log.warning("%s", warning)
        if runtime.target == "gpu" and can_audit():
            graph = self.step.accumulate_graph(task.parameters.is_thawed(self.total_steps - 1))
            for finding in audit(graph):
                log.warning("%s.", finding)
        if progress.tried_on != conditions(task, runtime, split):
            with self.monitor.phase("trying the worst batches"):
                log.info(
                    "Trying the worst batches%s", ", and compiling for them" if self.config.train.xla else ""
                )
                split = preflight(task, runtime, self.step, split)
                if self.selector:
                    self.selector.validator.rehearse()
            progress.tried_on = conditions(task, runtime, split)
        return split

    # The loop.

    def _loop(self, split: Split) -> None:
        progress, settings = self.progress, self.config.train
        progress.bad_updates = min(progress.bad_updates, settings.max_bad_updates - 1)
        for callback in self.callbacks:
            callback.on_start(self.run)
        # A run that was stopped may still owe this step's evaluation.
        if progress.step % settings.eval_every == 0 and (progress.step or self.config.init_from):
            self._evaluate()
        self._read(split)
        try:
            with self.monitor.phase("training"), showing_pace(self.total_steps) as pace:
                while not self._is_over() and not self._should_stop():
                    self._take_step(pace)
                    if progress.step % settings.eval_every == 0:
                        self._evaluate()
                    # A checkpoint amid bad updates would push out the good ones.
                    if progress.step % settings.checkpoint_every == 0 and not progress.bad_updates:
                        self._checkpoint()
        finally:
            self._updates.close()
        if self._is_out_of_patience():
            log.info("Stopping early: no better dev score in %d evaluations.", progress.stale_evaluations)

    def _is_over(self) -> bool:
        return self.progress.step >= self.total_steps or self._is_out_of_patience()

    def _is_out_of_patience(self) -> bool:
        patience = self.config.train.patience
        return patience is not None and self.progress.stale_evaluations >= patience

    def _should_stop(self) -> bool:
        """Whether a callback on any worker has asked. A signal or scarce memory raises instead."""
        monitor = self.monitor
        if self.saver:
            self.saver.raise_if_failed()
        answers = self.runtime.gather([monitor.stop_reason, monitor.stop_signal, self.run.should_stop])
        for worker, (reason, signal, _) in enumerate(answers):
            if reason:
                monitor.stop_reason = (
                    reason if worker == self.runtime.worker_index else f"worker {worker}: {reason}"
                )
                stop = TrainingError(
                    f"Stopped at step {self.progress.step}, with a checkpoint: {monitor.stop_reason}. "
                    "The same command resumes."
                )
                stop.exit_code = 128 + signal if signal else 1
                raise stop
        return any(asked for _, _, asked in answers)

    def _read(self, split: Split) -> None:
        """Start reading updates at the run's position."""
        self._split = split
        self.progress.replicas, self.progress.accumulation_steps = split.replicas, split.accumulation_steps
        self._updates: Generator[Update, None, None] = self.task.data.updates(split, self.progress.position)
        if self.runtime.target == "gpu":
            self._updates = on_devices(self._updates, self.runtime.devices)

    def _take_step(self, pace: Pace) -> None:
        progress, settings = self.progress, self.config.train
        if self.logs and settings.profile:
            first, last = settings.profile
            self.logs.profile(first <= progress.step + 1 <= last)
        update, outcome = self._learn()
        evidence = None if outcome.applied else self._examine(update, outcome)
        self.run.step = progress.step = progress.step + 1
        progress.epoch, progress.update_in_epoch = update.next_position
        self.monitor.beat(progress.step)
        if evidence is None:
            progress.bad_updates = 0
            progress.add(outcome.metrics)
        else:
            self._count_bad_update(outcome, evidence)
        pace.advance(progress.step, update.seconds, progress.recent_loss)
        if progress.step % settings.log_every == 0 or progress.step == self.total_steps:
            self._log(pace, update, outcome)
        for callback in self.callbacks:
            callback.on_update(self.run, outcome.metrics)

    def _learn(self) -> tuple[Update, Outcome]:
        """The next update. If its micro-batches do not fit in memory, it is read again in smaller ones."""
        while True:
            update = next(self._updates)
            try:
                return update, self.step.update(update.micro_batches, self.progress.step)
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
                if self.runtime.worker_count > 1:
                    raise DeviceError(
                        f"Out of memory at step {self.progress.step + 1}. Start all workers again with "
                        f"train.accumulation_steps={2 * self._split.accumulation_steps}."
                    ) from error
                self._updates.close()
                self._read(finer(self._split, self.task.data, error))

    def _examine(self, update: Update, outcome: Outcome) -> str:
        """What is known of a failed update. Bad input ends the run, since no later update can heal it."""
        number = self.progress.step + 1
        file = self.config.run_dir / "bad_batches" / f"step-{number:08d}.npz"
        evidence = gather_evidence(update, outcome, self.task.data, self.runtime, file)
        if outcome.bad_input:
            raise TrainingError(f"Update {number} failed a check on its input. {evidence}")
        return evidence

    def _count_bad_update(self, outcome: Outcome, evidence: str) -> None:
        progress = self.progress
        progress.bad_updates += 1
        values = f"loss {outcome.metrics['loss']:g}, gradient norm {outcome.metrics['gradient_norm']:g}"
        log.warning("Skipped update %d, which is not finite (%s). %s", progress.step, values, evidence)
        if progress.bad_updates >= self.config.train.max_bad_updates:
            hint = "" if self.config.asserts == "full" else " With asserts=full, the layer at fault is named."
            raise TrainingError(
                f"{progress.bad_updates} updates in a row were not finite (train.max_bad_updates), so the "
                f"run stops. Checkpoints are intact.{hint}"
            )

    def _log(self, pace: Pace, update: Update, outcome: Outcome) -> None:
        metrics = self.progress.take_means()
        metrics |= {
            "lr": outcome.metrics["lr"],
            "epoch": update.position.epoch,
            "audio_rate": pace.audio_rate,
        }
        if self.step.scales_loss:
            metrics["loss_scale"] = self.step.loss_scale
        if self.logs:
            self.logs.write(self.progress.step, {"loss": None, **metrics})
        pace.show_line(self.progress.step, metrics.get("loss"))
        for callback in self.callbacks:
            callback.on_log(self.run, metrics)
        if not self._warned_of_flat_loss and (
            warning := flat_loss(self.progress, self.step.rate.warmup_steps)
        ):
            self._warned_of_flat_loss = True
            log.warning("%s", warning)

    # Evaluating and saving.

    def _evaluate(self) -> None:
        """Score the weights on dev, unless there is no dev or this step has its score."""
        progress, metric = self.progress, self.config.train.metric
        if self.selector is None or progress.evaluated_step == progress.step:
            return
        with self.monitor.phase("evaluating"):
            choice = self.selector.choose(self._should_stop)

        best, metrics = choice.result, choice.metrics
        count = len(best.hypotheses)
        samples = best.hypotheses[count // 4 :: max(count // 10, 1)][:_SAMPLES_RECORDED]
        if self.logs:
            self.logs.write(progress.step, metrics, samples)
        progress.add_evaluation(best.scores, metric, choice.variant, eligible=not choice.objections)
        self._publish_best_score()
        if before := choice.before:
            progress.initial_scores, progress.initial_by_corpus = before.scores, before.by_corpus
            if self.logs:
                self.logs.write_hypotheses(DEV_START, before.hypotheses)
        if progress.best_step == progress.step:
            if self.logs:
                self.logs.write_hypotheses(DEV_BEST, best.hypotheses)
            self._checkpoint()
        show_evaluation(progress, metrics, metric, samples)
        for objection in choice.objections:
            log.warning("%s. See docs/finetuning.md on forgetting.", objection)
        if progress.step > self.step.rate.warmup_steps and (warning := collapsed_output(best.hypotheses)):
            log.warning("%s", warning)
        if self.saver and self.callbacks:  # They may read model/.
            self.saver.wait()
        for callback in self.callbacks:
            callback.on_log(self.run, metrics)
            callback.on_evaluation(self.run, metrics)

    def _publish_best_score(self) -> None:
        scores = self.progress.best_scores
        self.run.best_score = scores[self.config.train.metric] if scores else None

    def _moment(self) -> tuple[int, int | None]:
        """What tells one checkpoint of a run from another."""
        return self.progress.step, self.progress.evaluated_step

    def _checkpoint(self) -> None:
        if self.saver and self._saved != self._moment():
            with self.monitor.phase("saving a checkpoint"):
                self._saved = self._moment()
                self.saver.save(self.progress, self._model_if_best(self.saver))

    def _model_if_best(self, saver: Saver) -> StoredModel | None:
        progress, config = self.progress, self.config
        if progress.best_step == progress.step == 0 and self.task.start_was_changed:
            return read_model(
                str(config.init_from), trust_code=config.trust_code, **config.finetune.prompt_options
            )
        if self.selector is None:
            return saver.finished_model(Variant(start_share=config.finetune.interpolation[0]))
        if progress.best_step == progress.step:
            averaged = progress.best_is_averaged and bool(config.train.average_steps)
            return saver.finished_model(Variant(averaged, progress.best_start_share))
        return None

    def _restore_model_folder(self) -> None:
        """Write `model/` again if a kill may have come before it, and start over if it cannot be had."""
        progress, is_missing = self.progress, False
        if self.saver:
            self.saver.save(None, self._model_if_best(self.saver))
            self.saver.wait()
            is_missing = not surviving_folder(self.saver.model_folder).exists()
        if self.runtime.gather(is_missing)[0] and progress.best_step is not None:
            log.warning(
                "%s is missing, and with it the best weights, from step %d. The next evaluation fills it.",
                self.config.run_dir / "model",
                progress.best_step,
            )
            progress.forget_best()
            self._saved = None
        self._publish_best_score()

    def _finish(self) -> None:
        if self.saver:
            self.saver.wait()
        if self.runtime.gather(not surviving_folder(self.config.run_dir / "model").exists())[0]:
            self._restore_model_folder()  # It may have been deleted while the run went on.
        self._evaluate()
        self._checkpoint()
        with self.monitor.phase("saving a checkpoint"):
            if self.saver:
                self.saver.wait()
            self.runtime.gather(None)  # No worker returns before the files are there.
        if self.front and self.runtime.is_chief and self._is_over():
            self.front.clear()
        show_result(self.config, self.progress, start_was_changed=self.task.start_was_changed)
        self.task.parameters.assign(self.step.finished_values())

    def _save_what_is_sound(self) -> None:
        """Whatever ends the run, keep its work, unless the weights are half stepped or give no sound loss."""
        is_suspect = self.progress.bad_updates and not self.monitor.stop_reason
        if self.step.is_whole and not is_suspect and (self.progress.step or self.monitor.stop_reason):
            self._checkpoint()
        if self.saver:
            self.saver.wait()
