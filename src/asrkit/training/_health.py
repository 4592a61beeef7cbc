"""Warnings, with their evidence, about runs that will not learn."""

import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import keras

from asrkit.config import Config
from asrkit.data import overlap
from asrkit.encoders import CustomEncoder
from asrkit.scoring import Hypothesis
from asrkit.training._optimizer import warmup_steps
from asrkit.training._progress import Progress
from asrkit.training._setup import Setup

_CHECK = "`asrkit doctor --config FILE --overfit` shows whether the model can learn one batch."
_PATIENT_UPDATES = 100


def early_warnings(config: Config, setup: Setup) -> Iterator[str]:
    """What can be seen before the first update."""
    steps = config.train.max_steps
    waits = {"optimizer.warmup_steps": warmup_steps(config.optimizer, steps)}
    if head := setup.model.transducer:
        is_new = "transducer/updates" not in setup.loaded
        waits["model.transducer.pruned_warmup_steps"] = head.pruned_warmup_steps * head.pruned * is_new
        waits["model.transducer.predictor_delay_steps"] = head.predictor_delay_steps * is_new
    for key, count in waits.items():
        if count > steps / 2:
            yield f"{key} is {count:,}, so the warm-up takes most of the run's {steps:,} updates. Lower it."

    lost = setup.tokenizer.lost_characters(chain.from_iterable(shards.texts for shards in setup.train))
    if lost:
        named = ", ".join(f"{character!r} ({count:,}×)" for character, count in lost.most_common(12))
        yield (
            f"{len(lost)} characters of the transcripts do not survive the tokenizer: {named}. Map them with "
            "tokenizer.replace or tokenizer.punctuation, or set tokenizer.kind for a new vocabulary."
        )
    if shared := overlap(setup.train, setup.dev):
        yield f"{len(shared):,} dev utterances are also in train, such as {shared[0]}. Remove them."
    for shards in setup.dev:
        if shards.problems:
            first = shards.problems[0]
            yield f"{len(shards.problems):,} dev entries cannot be read, such as {first.id}: {first.reason}"
    if not setup.dev:
        yield "data.dev is not set, so nothing is evaluated, and model/ will hold the last weights."
    if isinstance(setup.model.encoder, CustomEncoder):
        yield from _custom_encoder_warnings(setup.model.encoder.layer)


def _custom_encoder_warnings(layer: keras.layers.Layer) -> Iterator[str]:
    name = type(layer).__name__
    if any(weight.name == "moving_mean" for weight in layer.weights):
        yield (
            f"{name} uses BatchNormalization, so padding, batch mates and the number of devices change what "
            "it learns. Use LayerNormalization."
        )
    if len(layer.losses):
        yield f"{name} has regularisers or added losses, which are left out. Use optimizer.weight_decay."


def flat_loss(config: Config, progress: Progress) -> str | None:
    settled = min(warmup_steps(config.optimizer, config.train.max_steps), 10 * _PATIENT_UPDATES)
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
    alike = (count > 1) * count / len(spoken)
    expected = Counter(each.reference for each in spoken).most_common(1)[0][1] / len(spoken)
    if empty + max(alike - expected, 0) < 0.5:
        return None
    same = f"{alike:.0%} are identical" + (f" ({text[:60]!r})" if alike else "")
    return f"{empty:.0%} of the dev transcripts are empty, and {same}. If that lasts, {_CHECK}"
