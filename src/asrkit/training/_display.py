"""What a run shows: its opening summary, a progress bar or plain lines, and its scores."""

import datetime
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.progress import BarColumn, Progress as Bar, TextColumn

from asrkit._console import console, log
from asrkit.config import Config
from asrkit.data import Split
from asrkit.encoders import CustomEncoder
from asrkit.runtime import Runtime
from asrkit.scoring import Hypothesis
from asrkit.training._progress import Progress
from asrkit.training._task import Task
from asrkit.training._transfer import describe

_RECENT_UPDATES, _SAMPLES_SHOWN = 100, 2


def show_summary(task: Task, runtime: Runtime, split: Split, total_steps: int) -> None:
    config, model, data, weights = task.config, task.model, task.data, task.model.named_weights()
    encoder = model.encoder.layer if isinstance(model.encoder, CustomEncoder) else model.encoder
    parts = " + ".join(type(part).__name__ for part in (encoder, *model.heads.values()))
    total = sum(math.prod(w.shape) for name, w in weights.items() if not name.startswith("frontend/"))
    learning = sum(sum(group.sizes) for group in task.parameters.groups)
    trained = f", {learning / 1e6:.2f}M trained" if learning < 0.999 * total else ""
    micro_batches = f", in {split.accumulation_steps} micro-batches" if split.accumulation_steps > 1 else ""
    rows = {
        "run": str(config.run_dir),
        "devices": f"{runtime.describe()}, {task.precision}",
        "model": f"{parts}, {task.tokenizer.vocab_size:,} tokens" if model.heads else parts,
        "parameters": f"{total / 1e6:.2f}M{trained}",
        "data": f"{len(data):,} utterances, {data.seconds / 3600:.2f} hours; dev {sum(map(len, task.dev)):,}",
        "updates": f"{total_steps:,} of {config.train.batch_seconds:g} s{micro_batches}; "
        f"{data.updates_in_epoch(0):,} updates per epoch; {data.padding_share(split):.1%} padding",
    }
    if config.finetune.freeze or config.finetune.lora:
        at_first = task.parameters.learning_names(task.parameters.is_thawed(0))
        until = f", until update {config.finetune.freeze_steps:,}" if config.finetune.freeze_steps else ""
        rows["frozen"] = describe(weights.keys() - at_first, weights) + until
    for name, text in rows.items():
        log.info("%-11s %s", name, text)


def show_evaluation(
    progress: Progress, metrics: Mapping[str, float], metric: str, samples: Sequence[Hypothesis]
) -> None:
    notes = [f"dev WER {metrics['dev_wer']:.2%}, CER {metrics['dev_cer']:.2%}"]
    prefix = f"dev_{metric}/"
    if each := [
        f"{key.removeprefix(prefix)} {x:.2%}" for key, x in metrics.items() if key.startswith(prefix)
    ]:
        notes.append(f"{metric.upper()} on {', '.join(each)}")
    if (average := metrics.get(f"dev_{metric}_averaged")) is not None:
        notes.append(f"with averaged weights, {metric.upper()} {average:.2%}")
    mixed = f"dev_{metric}_interpolated_"
    for key, value in metrics.items():
        if key.startswith(mixed) and "/" not in key:
            notes.append(f"with {float(key.removeprefix(mixed)):.0%} of the starting weights, {value:.2%}")
    if progress.best_step == progress.step:
        notes.append("the best so far")
    log.info("step %s: %s", f"{progress.step:,}", "; ".join(notes))
    for sample in samples[:_SAMPLES_SHOWN]:
        log.info("  said:  %.100s\n  heard: %.100s", sample.reference, sample.text)


def show_result(config: Config, progress: Progress, *, start_was_changed: bool) -> None:
    metric, folder = config.train.metric, config.run_dir / "model"
    if progress.best_scores is None:
        log.info("The model is in %s.", folder)
        return
    result = f"{progress.best_scores[metric]:.2%}"
    if progress.initial_scores:
        result = f"{progress.initial_scores[metric]:.2%} before fine-tuning, {result} after"
    source = f"step {progress.best_step:,}"
    if progress.best_is_averaged:
        source += ", averaged weights"
    if progress.best_start_share:
        source += f", interpolated with the start by {progress.best_start_share:g}"
    log.info("Dev %s: %s (%s). The model is in %s.", metric.upper(), result, source, folder)
    if progress.best_step == 0 and progress.step:
        log.warning(
            "No evaluation beat the start, so model/ holds the weights%s of %s. The latest are in %s.",
            " and the context" if start_was_changed else "",
            config.init_from,
            config.run_dir / "checkpoints",
        )


class Pace:
    """Audio seconds per second, and the time left, from the latest updates."""

    def __init__(self, max_steps: int, bar: Bar | None) -> None:
        self._max_steps, self._bar = max_steps, bar
        self._task = bar.add_task("", total=max_steps, status="") if bar else None
        self._recent: deque[tuple[float, float]] = deque(
            [(time.monotonic(), 0.0)], maxlen=_RECENT_UPDATES + 1
        )

    @property
    def audio_rate(self) -> float:
        (first, before), (last, after) = self._recent[0], self._recent[-1]
        return (after - before) / max(last - first, 1e-9)

    def _status(self, step: int, loss: float | None) -> str:
        per_update = (self._recent[-1][0] - self._recent[0][0]) / max(len(self._recent) - 1, 1)
        left = datetime.timedelta(seconds=round(per_update * (self._max_steps - step)))
        shown = "not finite" if loss is None else f"{loss:.3f}"
        return (
            f"step {step:,}/{self._max_steps:,}  loss {shown}  {self.audio_rate:,.0f} audio s/s  {left} left"
        )

    def advance(self, step: int, seconds: float, loss: float | None) -> None:
        self._recent.append((time.monotonic(), self._recent[-1][1] + seconds))
        if self._bar and self._task is not None:
            self._bar.update(self._task, completed=step, status=self._status(step, loss))

    def show_line(self, step: int, loss: float | None) -> None:
        if not self._bar:
            log.info("%s", self._status(step, loss))


@contextmanager
def showing_pace(max_steps: int) -> Iterator[Pace]:
    if not console.is_terminal:
        yield Pace(max_steps, None)
        return
    with Bar(BarColumn(), TextColumn("{task.fields[status]}"), console=console, redirect_stdout=False) as bar:
        yield Pace(max_steps, bar)
