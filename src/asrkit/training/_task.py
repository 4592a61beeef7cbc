"""What a run learns: its corpora, tokenizer, model, objective and batches."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import keras

from asrkit.adapt import Parameters
from asrkit.config import Config
from asrkit.data import Position, Shards, TrainingData
from asrkit.errors import ConfigError
from asrkit.models import Objective, SpeechModel
from asrkit.optim import make_rule
from asrkit.pretrained import StoredModel, permit_transcripts
from asrkit.run import Checkpoint, Identity
from asrkit.runtime import Runtime, set_tf32
from asrkit.store import as_base
from asrkit.text import Tokenizer
from asrkit.training import _blueprint, _building
from asrkit.training._batches import plan_batches
from asrkit.training._corpora import Corpora
from asrkit.training._dev import Dev, hold_out
from asrkit.training._given import Given
from asrkit.training._start import needs_original, read_original
from asrkit.training._style import as_taught, hear, with_languages, with_texts

Phase = Callable[[str], contextlib.AbstractContextManager[Any]]

_UTTERANCES_FOR_TOP = 8
_UTTERANCES_FOR_STATISTICS = 128


@dataclasses.dataclass(frozen=True)
class Task:
    """A run's parts.

    Attributes:
        train: The training corpora, with their transcripts as they are taught.
        loaded: The weights that came from `init_from`.
        base: What is recorded of `init_from`.
    """

    identity: Identity
    train: list[Shards]
    dev: Dev
    tokenizer: Tokenizer
    parameters: Parameters
    data: TrainingData
    loaded: list[str]
    base: dict[str, Any] | None = None

    @property
    def config(self) -> Config:
        return self.identity.config

    @property
    def model(self) -> SpeechModel:
        return self.parameters.model

    @property
    def shard_folders(self) -> list[Path]:
        return list(chain.from_iterable(self.data.folders.values()))

    @property
    def precision(self) -> str:
        return self.model.encoder.compute_dtype

    @property
    def is_loaded_whole(self) -> bool:
        is_cut = self.config.finetune.encoder_layers is not None
        return not is_cut and set(self.loaded) == self.model.named_weights().keys()

    @property
    def new_heads(self) -> list[str]:
        new = {name.partition("/")[0] for name in self.model.named_weights().keys() - set(self.loaded)}
        return [name for name in self.model.heads if name in new]

    @property
    def start_was_changed(self) -> bool:
        """Whether the model is `init_from` but for an option, such as a context, that it has yet to learn.

        Step 0 is then `init_from` itself, so that the score to beat is one that the user really had.
        """
        return self.is_loaded_whole and bool(self.config.finetune.learned_options)

    def total_steps(self, step: int = 0, position: Position | None = None) -> int:
        """The run's length in updates, given that `step` of them have led to `position` in the data."""
        settings, position = self.config.train, position or Position()
        if settings.max_epochs is None:
            assert settings.max_steps is not None
            return settings.max_steps
        total = step - position.update
        for epoch in range(position.epoch, settings.max_epochs):
            total += self.data.updates_in_epoch(epoch)
            if settings.max_steps is not None and total >= settings.max_steps:
                return settings.max_steps
        return total


def make_task(
    identity: Identity,
    corpora: Corpora,
    start: StoredModel | None,
    runtime: Runtime,
    given: Given,
    *,
    checkpoint: Checkpoint | None = None,
    phase: Phase = contextlib.nullcontext,
    trial: bool = False,
) -> Task:
    """A new run's parts or, with a checkpoint, that run's.

    Args:
        start: `init_from`, or the checkpoint's model.
        phase: Names what is being done.
        trial: It is only timed, so do not listen to the corpora for `finetune.keep_style` or `finetune.top`.
    """
    config, objective = identity.config, given.objective_for(identity.config)
    labelled = objective.needs_labels
    if config.finetune.distillation_weight and given.objective is not None:
        raise ConfigError("finetune.distillation_weight is an objective of its own. Drop it, or yours.")

    train, dev = hold_out(with_languages(corpora, config.finetune.corpus_languages), config.data)
    if labelled:
        with phase("transcribing the training data"):
            heard = (
                hear(train, config, runtime, bool(checkpoint))
                if config.finetune.keep_style and not trial
                else []
            )
        train = as_taught(train, config, heard)
    else:
        train = [with_texts(shards, [""] * len(shards)) for shards in train]

    with phase("making the tokenizer"):
        if checkpoint and start:
            tokenizer = start.tokenizer
        else:
            tokenizer = given.tokenizer or _blueprint.make_tokenizer(config, start, train, labelled=labelled)
    runtime.agree({"tokenizer": tokenizer.fingerprint})

    with phase("building the model"):
        keras.utils.set_random_seed(config.seed)
        set_tf32(config.train.tf32)
        model, loaded = _building.make_model(config, runtime, given, tokenizer, start, checkpoint)
        _building.check_model(
            model, objective, tokenizer, sample_rate=train[0].sample_rate, has_dev=bool(dev)
        )
        if given.built_model and runtime.worker_count > 1:
            _building.check_workers_have_one_model(model, runtime)
        if labelled:
            permit_transcripts(model, tokenizer, chain.from_iterable(shards.texts for shards in train))
        for head in model.heads.values() if config.finetune.sentence_style else ():
            head.leave_style_free(tokenizer)
        with _building.weights_scope(given, runtime):
            parameters = _make_parameters(config, model, objective, tokenizer, loaded)

    with phase("planning the batches"):
        data = plan_batches(
            train, config, model, tokenizer, labelled=labelled, dev=list(dev.corpora.values())
        )
        dev = Dev(dict(zip(dev.corpora, data.dev, strict=True)), dev.guards)
        frontend = {f"frontend/{name}" for name in model.frontend.named_weights()}
        if not (checkpoint or model.frontend.is_adapted or (frontend and frontend <= set(loaded))):
            model.frontend.adapt(data.sample_audio(_UTTERANCES_FOR_STATISTICS))
        if config.finetune.top and not (checkpoint or trial or given.model):
            _building.adapt_top(model, data.sample_audio(_UTTERANCES_FOR_TOP))
    _building.note_family(model, start, loaded)
    _building.note_longest_utterance(model, start, loaded, data.longest_seconds)
    return Task(identity, train, dev, tokenizer, parameters, data, loaded, _base(identity, start, checkpoint))


def _base(
    identity: Identity, start: StoredModel | None, checkpoint: Checkpoint | None
) -> dict[str, Any] | None:
    """A checkpoint's model remembers it, unless an earlier release wrote that."""
    source, provenance = identity.config.init_from, start.provenance if start else None
    if source is None or (checkpoint and provenance):
        return provenance["base"] if provenance else None
    named = as_base(source, provenance) if os.path.isabs(source) else {"name": source, **(provenance or {})}
    return named | {"weights": identity.start}


def _make_parameters(
    config: Config, model: SpeechModel, objective: Objective, tokenizer: Tokenizer, loaded: list[str]
) -> Parameters:
    original = read_original(config) if needs_original(config) else None
    if original and config.finetune.distillation_weight:
        objective = _building.distillation(config, original, model, tokenizer)
    _building.build_objective(objective, model)
    start = original.weights if original and any(config.finetune.interpolation) else None
    return Parameters(model, objective, make_rule(config.optimizer), config.finetune, set(loaded), start)
