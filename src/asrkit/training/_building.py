"""Building a run's model and objective, and checking that they fit the rest."""

import contextlib
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit._console import log
from asrkit.adapt import Distillation, transfer
from asrkit.config import Config, differences
from asrkit.errors import ConfigError
from asrkit.layers import SpecAugment
from asrkit.models import Objective, SpeechModel, build_model, describe_model, trial_batch
from asrkit.pretrained import StoredModel
from asrkit.run import Checkpoint, different_run
from asrkit.runtime import Runtime, has_native_bfloat16
from asrkit.store import assign_weights, build_stored
from asrkit.text import Tokenizer
from asrkit.training._blueprint import make_spec
from asrkit.training._given import Given

_SECONDS_FOR_TOP = 4


def weights_scope(given: Given, runtime: Runtime) -> contextlib.AbstractContextManager[Any]:
    """Where weights are made: on every device, unless the model's are already on one."""
    return contextlib.nullcontext() if given.built_model else runtime.strategy.scope()


def make_model(
    config: Config,
    runtime: Runtime,
    given: Given,
    tokenizer: Tokenizer,
    start: StoredModel | None,
    checkpoint: Checkpoint | None,
) -> tuple[SpeechModel, list[str]]:
    """The model, and its weights that came from `init_from`. With a checkpoint, `start` is its model."""
    precision = config.train.precision
    if precision == "auto":  # A released run's, or set so at a resume.
        precision = "bfloat16" if has_native_bfloat16(runtime.target) else "float32"
    masks = config.augment.model_dump(exclude={"speeds", "noise", "reverb"})
    options: dict[str, Any] = {"precision": precision, "augment": SpecAugment(**masks)}

    with weights_scope(given, runtime):
        if given.model is not None:
            log.info(
                "The model comes from Python, so model, train.precision and augment's masks are its own."
            )
            model = given.built_model or given.model(tokenizer)
            if not isinstance(model, SpeechModel):
                raise ConfigError(f"model gives a {type(model).__name__}. Give an asrkit.models.SpeechModel.")
        elif checkpoint and start:
            return build_stored(start, checkpoint.folder, **options), checkpoint.loaded
        else:
            model = build_model(make_spec(config, start, tokenizer), **options)

    if checkpoint and start:
        changes = differences(start.spec, describe_model(model)).items()  # Its classes may have moved.
        if refused := {f"model.{key}": pair for key, pair in changes if key.partition(".")[2] != "path"}:
            raise different_run(config, refused)
        assign_weights(model, start.weights, checkpoint.folder)
        return model, checkpoint.loaded
    if start:
        return model, transfer(
            start, model, tokenizer, str(config.init_from), extended=config.tokenizer.extends
        )
    return model, list(model.named_weights()) if given.built_model and config.finetune.lora else []


def adapt_top(model: SpeechModel, waveforms: list[np.ndarray]) -> None:
    """The frozen blocks are slow, so they hear only the middle of a long utterance."""
    longest = _SECONDS_FOR_TOP * model.sample_rate
    middles = (audio[max(len(audio) - longest, 0) // 2 :][:longest] for audio in waveforms)
    model.encoder.adapt_top(model.frontend(tf.constant(x[None]), tf.constant([len(x)])) for x in middles)


def check_model(
    model: SpeechModel, objective: Objective, tokenizer: Tokenizer, *, sample_rate: int, has_dev: bool
) -> None:
    describe_model(model)  # What cannot be saved must not wait for the first checkpoint.
    if model.sample_rate != sample_rate:
        raise ConfigError(
            f"The model takes audio at {model.sample_rate} Hz, but the corpora were prepared at "
            f"{sample_rate}. Set model.frontend.sample_rate={model.sample_rate}."
        )
    for name, head in model.heads.items():
        if objective.needs_labels and head.vocab_size < tokenizer.vocab_size:
            raise ConfigError(
                f"The head {name} has {head.vocab_size} tokens, but the tokenizer has "
                f"{tokenizer.vocab_size}. Pass the model's tokenizer to train, or a function that "
                "builds the model for a tokenizer."
            )
    if type(objective) is Objective and not model.heads:
        raise ConfigError("The model has no head, so it has no loss. Give it one, or set objective.")
    if has_dev and not any(head.decodes for head in model.heads.values()):
        raise ConfigError(
            "data.dev is scored by decoding, and no head of the model decodes. Set data.dev=[]."
        )


def check_workers_have_one_model(model: SpeechModel, runtime: Runtime) -> None:
    """For a model that was built outside the strategy, which would have made them alike."""
    total = sum(float(np.abs(weight.numpy()).sum(dtype=np.float64)) for weight in model.weights)
    runtime.agree({"the sum of the model's weights": total})


def distillation(
    config: Config, original: StoredModel, model: SpeechModel, tokenizer: Tokenizer
) -> Objective:
    teacher = build_stored(original, config.init_from, precision=model.encoder.compute_dtype)
    same_tokens = original.tokenizer.pieces == tokenizer.pieces
    shared = [name for name in model.heads if name in teacher.heads and same_tokens]
    return Distillation(teacher, config.finetune.distillation_weight, shared)


def build_objective(objective: Objective, model: SpeechModel) -> None:
    """Run a user's objective once, which makes the weights of its Keras layers, and shows its faults."""
    if not objective.built:
        objective.build_for(model)
        objective.build(None)
    if type(objective) is not Objective:
        before = [(weight, weight.numpy()) for weight in model.non_trainable_weights]
        objective(trial_batch(model.sample_rate), model=model, seed=tf.constant(0, tf.int64))
        for weight, value in before:
            weight.assign(value)


def note_family(model: SpeechModel, start: StoredModel | None, loaded: list[str]) -> None:
    """A model descends from the family that its encoder's weights came from."""
    if start and any(name.startswith("encoder/") for name in loaded):
        model.encoder.family = start.family


def note_longest_utterance(
    model: SpeechModel, start: StoredModel | None, loaded: list[str], longest_seconds: float
) -> None:
    """Inference cuts long audio to this length. For a published model it stays unknown."""
    known = start.longest_seconds if start else model.longest_seconds
    new = model.named_weights().keys() - set(loaded)
    if start is None or known:
        model.longest_seconds = max(longest_seconds, known or 0.0)
    elif any(name.split("/")[0] in model.heads for name in new):
        model.longest_seconds = longest_seconds  # A new head on a published encoder.
