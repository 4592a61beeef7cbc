"""From the settings to a run's batches."""

from collections.abc import Sequence
from typing import Any

from asrkit.config import Config
from asrkit.data import LabelFormat, Noise, Reverb, Shards, TrainingData
from asrkit.errors import ConfigError
from asrkit.models import SpeechModel
from asrkit.text import Tokenizer


def plan_batches(
    corpora: Sequence[Shards], config: Config, model: SpeechModel, tokenizer: Tokenizer, **options: Any
) -> TrainingData:
    """`options` are those of `TrainingData`, beside or in place of the config's."""
    noise, reverb = config.augment.noise, config.augment.reverb
    settings: dict[str, Any] = config.data.model_dump(exclude={"train", "dev", "dev_share"}) | {
        "batch_seconds": config.train.batch_seconds,
        "seed": config.seed,
        "corpus_weights": [corpus.weight for corpus in config.data.train if corpus.weight] or None,
        "speed_factors": config.augment.speeds,
        "noise": Noise(**noise.model_dump()) if noise else None,
        "reverb": Reverb(**reverb.model_dump()) if reverb else None,
    }
    label_format = _label_format(model, tokenizer, config.finetune.timestamp_share)
    return TrainingData(
        corpora,
        tokenizer=tokenizer,
        length_rule=model.length_rule,
        label_format=label_format,
        **settings | options,
    )


def _label_format(model: SpeechModel, tokenizer: Tokenizer, timestamp_share: float) -> LabelFormat | None:
    for head in model.heads.values():
        if found := head.label_format(tokenizer, timestamp_share=timestamp_share):
            return found
    if timestamp_share:
        raise ConfigError(
            "finetune.timestamp_share is for Whisper's decoder, which the model lacks. Drop it."
        )
    return None
