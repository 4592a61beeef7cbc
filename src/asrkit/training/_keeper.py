"""Evaluating a run, and keeping its checkpoints and its best model."""

from pathlib import Path

from asrkit._console import log
from asrkit.config import Config
from asrkit.runtime import Runtime
from asrkit.scoring import Hypothesis, score
from asrkit.store import save_model, write_model_files
from asrkit.training._checkpoints import Checkpoints
from asrkit.training._evaluation import Evaluator
from asrkit.training._health import collapsed_output
from asrkit.training._monitor import Monitor
from asrkit.training._optimizer import warmup_steps
from asrkit.training._progress import Progress, Scores
from asrkit.training._records import Records
from asrkit.training._setup import Setup
from asrkit.training._transfer import load_start
from asrkit.training._update import Updater

_SAMPLES_SHOWN, _SAMPLES_RECORDED = 2, 8


class Keeper:
    """Every worker calls these methods in step; only the chief writes.

    A better model is written after the checkpoint that records it, so `model/` is never from a lost future.
    """

    def __init__(
        self,
        config: Config,
        runtime: Runtime,
        monitor: Monitor,
        setup: Setup,
        updater: Updater,
        progress: Progress,
        records: Records | None,
    ) -> None:
        self._config, self._runtime, self._monitor, self._setup = config, runtime, monitor, setup
        self._updater, self._progress, self._records = updater, progress, records
        self._checkpoints = Checkpoints(config.run_dir, config.train.keep_checkpoints)
        self._evaluator = Evaluator(setup.model, setup.tokenizer, setup.dev, runtime) if setup.dev else None
        self._saved: tuple[int, int | None] | None = None

    @property
    def best_score(self) -> float | None:
        return self._progress.best_scores[self._config.train.metric] if self._progress.best_scores else None

    @property
    def out_of_patience(self) -> bool:
        patience = self._config.train.patience
        return patience is not None and self._progress.stale_evaluations >= patience

    @property
    def _context_changed(self) -> bool:
        """Whether the model is `init_from` but for `finetune.short_context`, which it may have yet to learn.

        Step 0 is then `init_from` itself, so that the score to beat is one that the user really had.
        """
        whole = set(self._setup.loaded) == self._setup.model.named_weights().keys()
        return whole and self._config.finetune.short_context is not None

    def resume(self) -> None:
        """Write `model/` again if a kill may have come between the checkpoint and it."""
        self._saved = self._progress.step, self._progress.evaluated_step
        if self._runtime.is_chief:
            self._save_model_if_best()

    def rehearse(self) -> None:
        if self._evaluator:
            self._evaluator.rehearse()

    def evaluate(self) -> dict[str, float] | None:
        """Score the weights and their average on dev, unless there is no dev or this step has its score."""
        progress, metric = self._progress, self._config.train.metric
        if self._evaluator is None or progress.evaluated_step == progress.step:
            return None
        evaluator = self._evaluator
        results: dict[bool, tuple[Scores, list[Hypothesis]]] = {}
        with self._monitor.phase("evaluating"):
            if not progress.step and self._context_changed:
                evaluator = Evaluator(*load_start(self._config), self._setup.dev, self._runtime)
            for averaged in (False, True)[: 1 + bool(self._config.train.average_steps and progress.step)]:
                with self._updater.finished_weights(averaged=averaged):
                    hypotheses = evaluator.hypotheses()
                found = score(hypotheses)
                results[averaged] = {"wer": found.wer, "cer": found.cer}, hypotheses

        averaged = min(results, key=lambda key: results[key][0][metric])
        scores, hypotheses = results[averaged]
        before = self.best_score
        progress.evaluated_step = progress.step
        progress.stale_evaluations = (
            0 if before is None or scores[metric] < before else progress.stale_evaluations + 1
        )
        if before is None or scores[metric] <= before:
            progress.best_scores, progress.best_step, progress.best_is_averaged = (
                scores,
                progress.step,
                averaged,
            )
        if not progress.step:
            progress.initial_scores = scores

        metrics = {
            f"dev_{name}{'_averaged' * key}": x
            for key, (found, _) in results.items()
            for name, x in found.items()
        }
        samples = hypotheses[len(hypotheses) // 4 :: max(len(hypotheses) // 10, 1)][:_SAMPLES_RECORDED]
        if self._records:
            self._records.write(progress.step, metrics, samples)
        self._show(metrics, samples, hypotheses)
        if progress.best_step == progress.step:
            self.checkpoint()
        return metrics

    def _show(
        self, metrics: dict[str, float], samples: list[Hypothesis], hypotheses: list[Hypothesis]
    ) -> None:
        config, step = self._config, self._progress.step
        average = metrics.get(f"dev_{config.train.metric}_averaged")
        notes = (
            "" if average is None else f"; with averaged weights, {config.train.metric.upper()} {average:.2%}"
        )
        notes += "; the best so far" * (self._progress.best_step == step)
        log.info(
            "step %s: dev WER %.2f%%, CER %.2f%%%s",
            f"{step:,}",
            100 * metrics["dev_wer"],
            100 * metrics["dev_cer"],
            notes,
        )
        for sample in samples[:_SAMPLES_SHOWN]:
            log.info("  said:  %.100s\n  heard: %.100s", sample.reference, sample.text)
        if step > warmup_steps(config.optimizer, config.train.max_steps) and (
            warning := collapsed_output(hypotheses)
        ):
            log.warning("%s", warning)

    def checkpoint(self) -> None:
        progress, setup = self._progress, self._setup
        if self._saved == (progress.step, progress.evaluated_step):
            return
        self._saved = progress.step, progress.evaluated_step

        def write_model(folder: Path) -> None:
            with self._updater.finished_weights():
                write_model_files(setup.model, setup.tokenizer, folder)

        with self._monitor.phase("saving a checkpoint"):
            if self._runtime.is_chief:
                self._checkpoints.save(
                    write_model, self._updater.state(), progress, setup.identity, setup.loaded
                )
                self._save_model_if_best()
            self._runtime.gather(None)  # The others wait here, and not inside a collective.

    def _save_model_if_best(self) -> None:
        if self._progress.best_step == self._progress.step == 0 and self._context_changed:
            save_model(*load_start(self._config), self._config.run_dir / "model")
        elif self._evaluator is None or self._progress.best_step == self._progress.step:
            averaged = self._progress.best_is_averaged and bool(self._config.train.average_steps)
            with self._updater.finished_weights(averaged=averaged):
                save_model(self._setup.model, self._setup.tokenizer, self._config.run_dir / "model")

    def show_result(self) -> None:
        progress, metric = self._progress, self._config.train.metric
        if progress.best_scores is None:
            log.info("The model is in %s.", self._config.run_dir / "model")
            return
        result = f"{progress.best_scores[metric]:.2%}"
        if progress.initial_scores:
            result = f"{progress.initial_scores[metric]:.2%} before fine-tuning, {result} after"
        source = f"step {progress.best_step:,}" + ", averaged weights" * progress.best_is_averaged
        log.info(
            "Dev %s: %s (%s). The model is in %s.",
            metric.upper(),
            result,
            source,
            self._config.run_dir / "model",
        )
        if progress.best_step == 0 and progress.step:
            log.warning(
                "No evaluation beat the start, so model/ holds the weights%s of %s. The latest are in %s.",
                " and the context" * self._context_changed,
                self._config.init_from,
                self._checkpoints.folder,
            )
