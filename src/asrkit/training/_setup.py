"""Everything that a run needs before its first update: corpora, tokenizer, model and data."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import keras

from asrkit.config import Config, CorpusSettings
from asrkit.corpora import read_corpus
from asrkit.data import Noise, Reverb, Shards, TrainingData, prepare
from asrkit.errors import ConfigError, DataError
from asrkit.layers import SpecAugment
from asrkit.models import SpeechModel, build_model
from asrkit.pretrained import StoredModel
from asrkit.runtime import Runtime
from asrkit.store import assign_weights, read_folder, read_model
from asrkit.text import Tokenizer
from asrkit.training import _blueprint
from asrkit.training._checkpoints import Checkpoint
from asrkit.training._identity import check_resume, identify
from asrkit.training._parameters import Parameters
from asrkit.training._style import hear, restyled
from asrkit.training._transfer import transfer

Phase = Callable[[str], AbstractContextManager[Any]]

_UTTERANCES_FOR_STATISTICS = 128


@dataclasses.dataclass(frozen=True)
class Setup:
    train: list[Shards]
    dev: list[Shards]
    identity: dict[str, Any]
    tokenizer: Tokenizer
    model: SpeechModel
    loaded: list[str]  # The weights that came from `init_from`.
    parameters: Parameters
    data: TrainingData
    plan_changed: bool  # Since the checkpoint.


def set_up(
    config: Config,
    runtime: Runtime,
    phase: Phase,
    checkpoint: Checkpoint | None = None,
    *,
    trial: bool = False,
) -> Setup:
    """A new run's parts, or with a checkpoint, that run's.

    A `trial` leaves the run folder alone, and does not transcribe the corpora for `finetune.keep_style`.
    """
    with phase("reading the model to start from"):
        start = read_folder(checkpoint.folder) if checkpoint else _read_init_from(config)
    with phase("preparing the data"):
        rate = _blueprint.sample_rate(config, start)
        train, dev = (_prepare(corpora, config, rate) for corpora in (config.data.train, config.data.dev))
        identity = identify(config, train, dev)
    runtime.agree({f"data.{name}": "; ".join(contents) for name, contents in identity["corpora"].items()})
    plan_changed = check_resume(checkpoint.identity, identity) if checkpoint else False
    for shards in dev:
        if not len(shards):
            raise DataError(f"data.dev: no entry of {shards.source} can be read. See `asrkit inspect`.")
    if config.finetune.keep_style:
        with phase("transcribing the training data"):
            train = restyled(train, [] if trial else hear(train, config, runtime))

    if checkpoint and start:
        tokenizer, spec = start.tokenizer, start.spec
    else:
        with phase("making the tokenizer"):
            _require_utterances(train)
            tokenizer = _blueprint.make_tokenizer(config, start, train)
        spec = _blueprint.make_spec(config, start, tokenizer)
    runtime.agree({"tokenizer": tokenizer.fingerprint})

    with phase("building the model"):
        keras.utils.set_random_seed(config.seed)
        masks = config.augment.model_dump(
            include={"frequency_masks", "frequency_share", "time_masks", "time_share"}
        )
        with runtime.strategy.scope():
            model = build_model(spec, precision=config.train.precision, augment=SpecAugment(**masks))
        loaded = []
        if checkpoint and start:
            assign_weights(model, start.weights, checkpoint.folder)
            loaded = checkpoint.loaded
        elif start:
            loaded = transfer(start, model, tokenizer, str(config.init_from))
        with runtime.strategy.scope():
            parameters = Parameters(model, config.finetune, set(loaded), muon=config.optimizer.name == "muon")
    with phase("planning the batches"):
        data = _training_data(config, train, tokenizer, model)
        if not checkpoint and "frontend/mean" not in loaded:
            model.frontend.adapt(data.sample_audio(_UTTERANCES_FOR_STATISTICS))
    if start is None or start.longest_seconds:
        model.longest_seconds = max(data.longest_seconds, (start and start.longest_seconds) or 0.0)
    elif any(name.split("/")[0] in model.heads for name in model.named_weights().keys() - set(loaded)):
        model.longest_seconds = data.longest_seconds  # A new head on a published encoder.
    return Setup(train, dev, identity, tokenizer, model, loaded, parameters, data, plan_changed)


def _read_init_from(config: Config) -> StoredModel | None:
    whisper = config.finetune.model_dump(include={"short_context", "language", "task"}, exclude_none=True)
    if config.init_from is not None:
        return read_model(config.init_from, trust_code=config.trust_code, **whisper)
    if whisper:
        raise ConfigError(
            f"finetune.{min(whisper)} is a setting for Whisper. Set init_from, or leave it out."
        )
    return None


def _prepare(corpora: Sequence[CorpusSettings], config: Config, rate: int) -> list[Shards]:
    cache_dir = config.data.cache_dir
    opened = [
        read_corpus(c.path, columns=c.columns, hours=c.hours, speakers=c.speakers, cache_dir=cache_dir)
        for c in corpora
    ]
    return [prepare(corpus, cache_dir=cache_dir, sample_rate=rate) for corpus in opened]


def _require_utterances(corpora: Sequence[Shards]) -> None:
    if not any(map(len, corpora)):
        first = next(problem for shards in corpora for problem in shards.problems)
        raise DataError(
            f"data.train: no entry can be read. The first is {first.id}: {first.reason.rstrip('.')}. "
            "`asrkit inspect` lists them all."
        )


def _training_data(
    config: Config, shards: list[Shards], tokenizer: Tokenizer, model: SpeechModel
) -> TrainingData:
    noise, reverb = config.augment.noise, config.augment.reverb
    return TrainingData(
        shards,
        tokenizer=tokenizer,
        batch_seconds=config.train.batch_seconds,
        seed=config.seed,
        corpus_weights=[corpus.weight for corpus in config.data.train if corpus.weight] or None,
        speed_factors=config.augment.speeds,
        length_rule=model.length_rule,
        noise=Noise(**noise.model_dump()) if noise else None,
        reverb=Reverb(**reverb.model_dump()) if reverb else None,
        **config.data.model_dump(exclude={"train", "dev"}),
    )
