"""Warnings, with their evidence, about runs that will not learn."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

from asrkit.optim import LearningRate
from asrkit.run import Progress
from asrkit.runtime import Runtime
from asrkit.scoring import Hypothesis
from asrkit.store import family_of
from asrkit.training._task import Task

_CHECK = "`asrkit doctor --config FILE --overfit` shows whether the model can learn one batch."
_PATIENT_UPDATES = 100
_SMALL_SHARE_SECONDS = 60.0  # Published recipes give each GPU 200 s or more.
_HIGHEST_FINETUNING_RATE = 5e-4


def early_warnings(task: Task, runtime: Runtime, rate: LearningRate) -> Iterator[str]:
    """What can be seen before the first update. Each is about what the user has set or supplied."""
    yield from _of_schedules(task, rate)
    yield from _of_corpora(task)
    yield from _of_the_model(task)
    if runtime.target == "gpu":
        yield from _of_gpus(task, runtime)


def _of_schedules(task: Task, rate: LearningRate) -> Iterator[str]:
    settings, steps = task.config.train, rate.total_steps
    waits = {"optimizer.warmup_steps": rate.warmup_steps}
    head = task.model.transducer
    if head is not None and "transducer/updates" not in task.loaded:
        waits["model.transducer.pruned_warmup_steps"] = head.pruned_warmup_steps if head.pruned else 0
        waits["model.transducer.predictor_delay_steps"] = head.predictor_delay_steps
    for key, count in waits.items():
        if count > steps / 2:
            yield f"{key} is {count:,}, so the warm-up takes most of the run's {steps:,} updates. Lower it."
    if settings.max_epochs is not None and steps == settings.max_steps:
        yield (
            f"train.max_steps ({steps:,}) ends the run before its {settings.max_epochs} epochs do. "
            "For all of them, set train.max_steps=null."
        )


def _of_corpora(task: Task) -> Iterator[str]:
    lost = task.tokenizer.lost_characters(chain.from_iterable(shards.texts for shards in task.train))
    if lost:
        named = ", ".join(f"{character!r} ({count:,}×)" for character, count in lost.most_common(12))
        yield (
            f"{len(lost)} characters of the transcripts do not survive the tokenizer: {named}. Map them with "
            "tokenizer.replace or tokenizer.punctuation, add them with tokenizer.add_missing=true, or set "
            "tokenizer.kind for a new vocabulary."
        )


def _of_the_model(task: Task) -> Iterator[str]:
    config = task.config
    for name, part in task.model.parts.items():
        if any(weight.name == "moving_mean" for weight in part.weights):
            yield (
                f"The {name} uses BatchNormalization, so padding, batch mates and the number of devices "
                "change what it learns. Use LayerNormalization."
            )
    detects = any(head.prompt_options().get("language") == "auto" for head in task.model.heads.values())
    if detects and not all(all(shards.languages) for shards in task.train):
        yield (
            "The model guesses each utterance's language, and learns under a wrong one where it errs. "
            "Set finetune.language, such as en, or give each row a language."
        )
    is_published = config.init_from is not None and family_of(task.model) is not None
    is_stated = "optimizer.lr" in task.identity.stated
    if is_published and is_stated and not config.finetune.lora and config.optimizer.name != "sgd":
        stacks = task.parameters.stacks
        multipliers = {
            name: x for each in stacks for name, x in zip(each.names, each.lr_multipliers, strict=True)
        }
        highest = config.optimizer.lr * max((multipliers.get(name, 0.0) for name in task.loaded), default=0.0)
        if highest > _HIGHEST_FINETUNING_RATE:
            yield (
                f"The rate that you set, {highest:g}, suits training from scratch, and destroys what "
                f"{config.init_from} has learned. Leave optimizer.lr out, and one is chosen."
            )


def _of_gpus(task: Task, runtime: Runtime) -> Iterator[str]:
    share = task.config.train.batch_seconds / runtime.replicas
    if share < _SMALL_SHARE_SECONDS and "train.batch_seconds" in task.identity.stated:
        yield (
            f"Each GPU gets {share:g} s of audio in an update, too little to keep it busy. Leave "
            "train.batch_seconds out, and it is chosen for the devices and the corpus."
        )


def flat_loss(progress: Progress, warmup_steps: int) -> str | None:
    settled = min(warmup_steps, 10 * _PATIENT_UPDATES)
    if progress.recent_loss is None or progress.step < max(settled, _PATIENT_UPDATES):
        return None
    opening = statistics.fmean(progress.opening_losses)
    if progress.recent_loss < 0.95 * opening:
        return None
    return (
        f"The loss is not falling: it began at {opening:.3f}, and is {progress.recent_loss:.3f} after "
        f"{progress.step:,} updates. {_CHECK}"
    )


def collapsed_output(hypotheses: Sequence[Hypothesis]) -> str | None:
    """Whether most transcripts are empty, or the same, where the references are not."""
    spoken = [each for each in hypotheses if each.reference.strip()]
    if len(spoken) < 2:
        return None
    texts = Counter(each.text for each in spoken)
    empty = texts.pop("", 0) / len(spoken)
    text, count = texts.most_common(1)[0] if texts else ("", 0)
    alike = count / len(spoken) if count > 1 else 0.0
    expected = Counter(each.reference for each in spoken).most_common(1)[0][1] / len(spoken)
    if empty + max(alike - expected, 0) < 0.5:
        return None
    same = f"{alike:.0%} are identical" + (f" ({text[:60]!r})" if alike else "")
    return f"{empty:.0%} of the dev transcripts are empty, and {same}. If that lasts, {_CHECK}"
