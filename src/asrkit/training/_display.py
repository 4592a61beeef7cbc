"""What a run shows: its opening summary and its scores."""

import math
from collections.abc import Mapping, Sequence

from asrkit._console import log
from asrkit.adapt import describe
from asrkit.config import Config
from asrkit.data import Split
from asrkit.encoders import CustomEncoder
from asrkit.run import Held, Progress
from asrkit.runtime import Runtime
from asrkit.scoring import Hypothesis
from asrkit.training._task import Task

_SAMPLES_SHOWN = 2


def show_summary(task: Task, runtime: Runtime, split: Split, total_steps: int) -> None:
    config, model, data, weights = task.config, task.model, task.data, task.model.named_weights()
    encoder = model.encoder.layer if isinstance(model.encoder, CustomEncoder) else model.encoder
    parts = " + ".join(type(part).__name__ for part in (encoder, *model.heads.values()))
    total = sum(math.prod(w.shape) for name, w in weights.items() if not name.startswith("frontend/"))
    learning = sum(stack.size for stack in task.parameters.stacks)
    trained = f", {learning / 1e6:.2f}M trained" if learning < 0.999 * total else ""
    micro_batches = f", in {split.accumulation_steps} micro-batches" if split.accumulation_steps > 1 else ""
    rows = {
        "run": str(config.run_dir),
        "devices": f"{runtime.describe()}, {task.precision}",
        "model": f"{parts}, {task.tokenizer.vocab_size:,} tokens" if model.heads else parts,
        "parameters": f"{total / 1e6:.2f}M{trained}",
        "data": f"{len(data):,} utterances, {data.seconds / 3600:.2f} hours; dev {len(task.dev):,}",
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


def show_result(config: Config, progress: Progress, held: Held, *, start_was_changed: bool) -> None:
    metric, folder = config.train.metric, config.run_dir / "model"
    if held.scores is None:
        log.info("The model is in %s.", folder)
        return
    result = f"{held.scores[metric]:.2%}"
    if progress.initial_scores:
        result = f"{progress.initial_scores[metric]:.2%} before fine-tuning, {result} after"
    source = f"step {held.step:,}"
    if progress.best_is_averaged and held.step == progress.best_step:
        source += ", averaged weights"
    if progress.best_start_share and held.step == progress.best_step:
        source += f", interpolated with the start by {progress.best_start_share:g}"
    log.info("Dev %s: %s (%s). The model is in %s.", metric.upper(), result, source, folder)
    if held.step == 0 and progress.step:
        log.warning(
            "No evaluation beat the start, so model/ holds the weights%s of %s. The latest are in %s.",
            " and the context" if start_was_changed else "",
            config.init_from,
            config.run_dir / "checkpoints",
        )
