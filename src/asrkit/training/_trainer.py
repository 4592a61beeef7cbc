"""The trainer: from the last checkpoint, or from nothing, to the best model."""

import contextlib
from collections.abc import Sequence

from asrkit._console import log
from asrkit.config import Config
from asrkit.data import Split, TooMuchSkippedError, Update, pin_shards, unpin_shards
from asrkit.errors import TrainingError
from asrkit.run import (
    DEV_BEST,
    DEV_START,
    SKIPPED,
    Checkpoint,
    Checkpoints,
    Logs,
    Monitor,
    Progress,
    write_settings,
    write_skipped,
)
from asrkit.runtime import Runtime, audit, can_audit
from asrkit.training._callbacks import Callback, Run
from asrkit.training._display import show_evaluation, show_result, show_summary
from asrkit.training._failures import gather_evidence
from asrkit.training._frozen_front import FrozenFront
from asrkit.training._given import Given
from asrkit.training._launcher import Launcher
from asrkit.training._pace import Pace, peak_memory, showing_pace
from asrkit.training._preflight import conditions, first_split, preflight
from asrkit.training._reporter import Reporter
from asrkit.training._resuming import find_checkpoint, refuse_changes_to_a_finished_run, resumed_progress
from asrkit.training._saver import Saver
from asrkit.training._selection import Selector
from asrkit.training._setup import new_task, resumed_task
from asrkit.training._step import Outcome, TrainStep
from asrkit.training._task import Task
from asrkit.training._trace_key import trace_key
from asrkit.training._warnings import collapsed_output, early_warnings, flat_loss

_SAMPLES_RECORDED = 8


class Trainer:
    """Every worker has one, and they go through the same methods in step. Only the chief writes."""

    def __init__(
        self, stated: Config, runtime: Runtime, monitor: Monitor, given: Given, callbacks: Sequence[Callback]
    ) -> None:
        self.runtime, self.monitor = runtime, monitor
        checkpoints = Checkpoints(stated.run_dir)
        with monitor.phase("looking for a checkpoint"):
            checkpoint = find_checkpoint(checkpoints, stated.run_dir, runtime)
        self.task = task = self._set_up(stated, given, checkpoint)
        self.config = config = task.config
        self.progress = resumed_progress(task, checkpoint) if checkpoint else Progress()
        self.total_steps = task.total_steps(self.progress.step, self.progress.position)
        if checkpoint and self._is_over():
            refuse_changes_to_a_finished_run(task, checkpoint, self._limits())
        self.front = FrozenFront(task, runtime) if config.finetune.cache_frozen else None
        # A model that was given may have been changed in ways that no setting shows.
        key = trace_key(task, runtime) if given.model is None else None
        self.step = TrainStep(task.parameters, runtime, config, self.total_steps, self.front, key)
        if checkpoint:
            self.step.restore(checkpoint.arrays())
        monitor.beat(self.progress.step)

        self.selector = Selector(task, self.step, runtime, self.progress, self.front) if task.dev else None
        self.saver = logs = None
        if runtime.is_chief:
            if not self._is_over():
                write_settings(task.identity)
                pin_shards(config.run_dir, task.shard_folders)
            self.saver = Saver(checkpoints, task, self.step)
            logs = Logs(config.run_dir, self.progress.step if checkpoint else None)
        self.run = Run(config, task.model, task.tokenizer, self.progress.step, is_chief=runtime.is_chief)
        self.run.train_corpora, self.run.dev_corpora = task.train, task.dev.scored
        self.run.new_heads = task.new_heads
        self.reporter = Reporter(self.run, callbacks, logs)
        self._saved = self._moment() if checkpoint else None
        split = Split(runtime.replicas, self.progress.accumulation_steps, runtime.local_replicas)
        self.launcher = Launcher(self.step, task.data, runtime, split, prefetches=not self.front)
        self._warned_of_flat_loss = False

    def train(self) -> Run:
        with contextlib.ExitStack() as stack:
            stack.callback(self.task.parameters.unmark_trainable)
            if self.reporter.logs:
                stack.callback(self.reporter.logs.close)
            if self._saved:
                self._mend_model_folder()
            if is_over := self._is_over():
                at, limits = self.progress.step, self._limits()
                log.info("%s has finished, at step %d. To go on, raise %s.", self.config.run_dir, at, limits)
            else:
                self.launcher.split = self._rehearse()
            stack.enter_context(self.monitor.deferring_signals())
            try:
                if not is_over:
                    self._loop()
                self._finish()
            except BaseException as error:
                self._save_what_is_sound()
                if not is_over:
                    self.reporter.call("on_error", error)
                raise
            self.reporter.call("on_end")
        return self.run

    # Before the first update.

    def _set_up(self, stated: Config, given: Given, checkpoint: Checkpoint | None) -> Task:
        listing, phase = stated.run_dir / SKIPPED, self.monitor.phase
        try:
            if checkpoint:
                task = resumed_task(stated, self.runtime, given, checkpoint, phase)
            else:
                task = new_task(stated, self.runtime, given, phase=phase)
        except TooMuchSkippedError as error:
            if self.runtime.is_chief:
                write_skipped(stated.run_dir, error.skipped)
            raise TooMuchSkippedError(f"{error}\nThey are listed in {listing}.") from error
        if self.runtime.is_chief:
            write_skipped(stated.run_dir, task.data.skipped)
        if task.data.skipped:
            log.info("They are listed in %s.", listing)
        return task

    def _limits(self) -> str:
        limits = [f"train.{key}" for key in ("max_steps", "max_epochs") if getattr(self.config.train, key)]
        return " and ".join(limits + (["train.patience"] if self._is_out_of_patience() else []))

    def _rehearse(self) -> Split:
        """Say what is going to happen, and try the worst of it."""
        task, runtime, progress = self.task, self.runtime, self.progress
        with self.monitor.phase("tracing the update"):
            split = first_split(task, runtime, self.step, progress)
        show_summary(task, runtime, split, self.total_steps)
        for warning in early_warnings(task, runtime, self.step.rate):
            log.warning("%s", warning)
        if runtime.target == "gpu" and can_audit():
            graph = self.step.accumulate_graph(task.parameters.is_thawed(self.step.last_clock.step))
            for finding in audit(graph):
                log.warning("%s.", finding)
        if progress.tried_on != conditions(task, runtime, self.step, split):
            with self.monitor.phase("trying the worst batches"):
                log.info(
                    "Trying the worst batches%s", ", and compiling for them" if self.config.train.xla else ""
                )
                split = preflight(task, runtime, self.step, split)
                if self.selector:
                    self.selector.validator.rehearse()
            progress.tried_on = conditions(task, runtime, self.step, split)
        return split

    # The loop.

    def _loop(self) -> None:
        progress, settings = self.progress, self.config.train
        progress.bad_updates = min(progress.bad_updates, settings.max_bad_updates - 1)
        self.reporter.call("on_start")
        # A run that was stopped may still owe this step's evaluation.
        if progress.step % settings.eval_every == 0 and (progress.step or self.config.init_from):
            self._evaluate()
        self.step.guard = self.step.guard._replace(bad_updates=progress.bad_updates)
        if self.front and not progress.epoch and self.runtime.target == "cpu":
            self._fill_the_cache(self.front)
        with (
            contextlib.closing(self.launcher),
            self.monitor.phase("training"),
            showing_pace(self.total_steps) as pace,
        ):
            while not self._is_over() and not self._should_stop():
                if not self._take_steps(pace):
                    continue
                if progress.step % settings.eval_every == 0:
                    self._evaluate()
                # A checkpoint amid bad updates would push out the good ones.
                if progress.step % settings.checkpoint_every == 0 and not progress.bad_updates:
                    self._checkpoint()
        if self._is_out_of_patience():
            log.info("Stopping early: no better dev score in %d evaluations.", progress.stale_evaluations)

    def _fill_the_cache(self, front: FrozenFront) -> None:
        """It may take most of the run. Amid the updates, it would spoil the estimate of the time left."""
        data, at = self.task.data, self.progress
        count = min(data.updates_in_epoch(0) - at.update_in_epoch, self.total_steps - at.step)
        with (
            self.monitor.phase("running the frozen blocks"),
            contextlib.closing(data.updates(self.launcher.split, at.position)) as updates,
        ):
            front.fill(updates, count, self._should_stop)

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

    def _take_steps(self, pace: Pace) -> bool:
        """Launch updates up to the next that must be looked at, and book them. False if none has counted."""
        progress, profile = self.progress, self.config.train.profile
        before = step = progress.step
        if self.reporter.logs and profile:
            self.reporter.logs.profile(profile[0] <= step + 1 <= profile[1])
        try:
            while self.launcher.launch(step, progress.position, pace):
                step += 1
                self.monitor.beat()
                if self._is_due(step):
                    break
        except BaseException:
            # What was done is kept. To examine a failed update would take the other workers too.
            for update, outcome in self.launcher.collect(pace) if self.step.is_whole else ():
                if not outcome.applied and self.runtime.worker_count > 1:
                    break
                self._book(update, outcome, pace)
            raise
        for update, outcome in self.launcher.collect(pace):
            self._book(update, outcome, pace)
        return progress.step > before

    def _is_due(self, step: int) -> bool:
        """Whether the host must now wait for the devices. A CPU has no queue to keep full."""
        settings = self.config.train
        periods = settings.log_every, settings.eval_every, settings.checkpoint_every
        marks = (settings.profile[0] - 1, settings.profile[1]) if settings.profile else ()
        if self.runtime.target == "cpu" or step in (self.total_steps, *marks):
            return True
        if any(step % period == 0 for period in periods):
            return True
        return any(self.runtime.gather(self.reporter.has("on_update") or bool(self.monitor.stop_reason)))

    def _book(self, update: Update, outcome: Outcome, pace: Pace) -> None:
        progress, settings, split = self.progress, self.config.train, self.launcher.split
        evidence = None if outcome.applied else self._examine(update, outcome)
        self.run.step = progress.step = progress.step + 1
        progress.epoch, progress.update_in_epoch = update.next_position
        progress.replicas, progress.accumulation_steps = split.replicas, split.accumulation_steps
        self.monitor.beat(progress.step)
        if evidence is None:
            progress.bad_updates = 0
            progress.add(outcome.metrics)
        else:
            self._count_bad_update(outcome, evidence)
        pace.show(progress.step, progress.recent_loss)
        try:
            progress.add_to_means(self.reporter.show_metrics("on_update", outcome.metrics))
        finally:
            if progress.step % settings.log_every == 0 or progress.step == self.total_steps:
                self._log(pace, update, outcome)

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
        line = {"loss": None, **self.progress.take_means()}
        line |= {"lr": outcome.metrics["lr"], "epoch": update.position.epoch}
        line |= pace.take_metrics() | peak_memory(self.runtime)
        line |= {"loss_scale": outcome.loss_scale} if self.step.scales_loss else {}
        line |= self.step.block_norms(outcome) if outcome.applied else {}
        self.reporter.write(line)
        pace.show_line(self.progress.step, line["loss"])
        self.reporter.show_line(line, "on_log")
        warning = None if self._warned_of_flat_loss else flat_loss(self.progress, self.step.rate.warmup_steps)
        if warning:
            self._warned_of_flat_loss = True
            log.warning("%s", warning)

    # Evaluating and saving.

    def _evaluate(self) -> None:
        """Score the weights on dev, unless there is no dev or this step has its score."""
        progress, metric = self.progress, self.config.train.metric
        if self.selector is None or progress.evaluated_step == progress.step:
            return
        with self.monitor.phase("evaluating"):
            choice = self.selector.choose(self.launcher.split, self._should_stop)

        best, metrics = choice.result, choice.metrics
        count = len(best.hypotheses)
        samples = best.hypotheses[count // 4 :: max(count // 10, 1)][:_SAMPLES_RECORDED]
        self.reporter.write(metrics, samples)
        progress.add_evaluation(best.scores, metric, choice.variant, eligible=not choice.objections)
        self._publish_best_score()
        if before := choice.before:
            progress.initial_scores, progress.initial_by_corpus = before.scores, before.by_corpus
            self.reporter.write_hypotheses(DEV_START, before.hypotheses)
        if progress.best_step == progress.step:
            if self.saver and self.saver.is_gain(progress):
                self.reporter.write_hypotheses(DEV_BEST, best.hypotheses)
            self._checkpoint()
        show_evaluation(progress, metrics, metric, samples)
        for objection in choice.objections:
            log.warning("%s. See docs/finetuning.md on forgetting.", objection)
        if progress.step > self.step.rate.warmup_steps and (warning := collapsed_output(best.hypotheses)):
            log.warning("%s", warning)
        if self.saver and self.reporter.callbacks:  # They may read model/.
            self.saver.wait()
        self.reporter.show_line(metrics, "on_evaluation", "on_log")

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
                self.saver.save(self.progress)

    def _mend_model_folder(self) -> None:
        progress = self.progress
        if not self.runtime.gather(self.saver and self.saver.mend_model_folder(progress))[0]:
            log.warning(
                "%s is lost, and so is its checkpoint, from step %d. The next evaluation fills it.",
                self.config.run_dir / "model",
                progress.best_step,
            )
            progress.forget_best()
            self._saved = None
        self._publish_best_score()

    def _finish(self) -> None:
        if self.saver:
            self.saver.wait()
        if self.runtime.gather(self.saver and self.saver.held and not self.saver.folder.exists())[0]:
            self._mend_model_folder()  # It was deleted while the run went on.
        self._evaluate()
        self._checkpoint()
        with self.monitor.phase("saving a checkpoint"):
            if self.saver:
                self.saver.wait()
            self.runtime.gather(None)  # No worker returns before the files are there.
        if self.runtime.is_chief and self._is_over():
            unpin_shards(self.config.run_dir, self.task.shard_folders)
            if self.front:
                self.front.clear()
        if self.saver and (held := self.saver.held):
            show_result(self.config, self.progress, held, start_was_changed=self.task.start_was_changed)
        self.task.parameters.assign(self.step.finished_values())

    def _save_what_is_sound(self) -> None:
        """Whatever ends the run, keep its work, unless the weights are half stepped or give no sound loss."""
        is_suspect = self.progress.bad_updates and not self.monitor.stop_reason
        is_booked = self.step.is_whole and not self.launcher.is_ahead
        if is_booked and not is_suspect and (self.progress.step or self.monitor.stop_reason):
            self._checkpoint()
        if self.saver:
            self.saver.wait()
