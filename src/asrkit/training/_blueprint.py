"""From the settings, and the model that a run starts from, to a tokenizer and a model's spec."""

import dataclasses
from collections.abc import Sequence
from itertools import chain

from pydantic import BaseModel

from asrkit.config import Config, ConformerSettings, FrontendSettings, TransducerSettings
from asrkit.data import Shards
from asrkit.errors import ConfigError
from asrkit.models import HEADS, Spec
from asrkit.pretrained import StoredModel
from asrkit.text import Normalizer, Tokenizer, match_case, train_tokenizer


def sample_rate(config: Config, start: StoredModel | None) -> int:
    default = FrontendSettings().sample_rate
    if config.model.frontend is not None:
        return config.model.frontend.sample_rate
    return default if start is None else start.spec["frontend"].get("sample_rate", default)


def make_tokenizer(config: Config, start: StoredModel | None, corpora: Sequence[Shards]) -> Tokenizer:
    settings, texts = config.tokenizer, chain.from_iterable(shards.texts for shards in corpora)
    rules = settings.model_dump(include={"case", "punctuation", "replace"}, exclude_defaults=True)
    if start is None or settings.kind:
        kind = settings.kind or "bpe"
        return train_tokenizer(
            texts, kind=kind, vocab_size=settings.vocab_size, normalizer=Normalizer(**rules)
        )
    if settings.vocab_size not in (None, start.tokenizer.vocab_size):
        raise ConfigError(
            f"tokenizer.vocab_size is {settings.vocab_size}, but the tokenizer of init_from has "
            f"{start.tokenizer.vocab_size} tokens. Leave it out, or set tokenizer.kind for new ones."
        )
    normalizer = dataclasses.replace(start.tokenizer.normalizer, **rules)
    return match_case(start.tokenizer.with_normalizer(normalizer), texts)


def make_spec(config: Config, start: StoredModel | None, tokenizer: Tokenizer) -> Spec:
    """The config's parts; for those that it leaves out, the parts of `start`, or else the defaults."""
    settings = config.model
    given: dict[str, BaseModel] = {
        n: p for n in ("frontend", "encoder", *HEADS) if (p := getattr(settings, n))
    }
    has_head = any(name in given for name in HEADS)
    spec: Spec = {}
    if start is None:
        defaults = {"frontend": FrontendSettings(), "encoder": ConformerSettings()}
        given = defaults | ({} if has_head else {"transducer": TransducerSettings()}) | given
    else:
        spec = {name: dict(part) for name, part in start.spec.items() if not (has_head and name in HEADS)}
        for part in spec.values():
            if "dropout" in part:
                part["dropout"] = settings.dropout
    for name, section in given.items():
        part = {"type": "log_mel" if name == "frontend" else name} | section.model_dump(mode="json")
        if part.get("dropout", 0) is None:
            part["dropout"] = settings.dropout
        spec[name] = part

    for name in spec.keys() & HEADS:
        if name in given or start is None or tokenizer.pieces != start.tokenizer.pieces:
            ids = (
                {"start": tokenizer.start, "end": tokenizer.end}
                if name == "attention"
                else {"blank": tokenizer.blank}
            )
            spec[name] |= {"vocab_size": tokenizer.vocab_size, **ids}
            if "prompt" in spec[name]:  # Whisper's, in ids of the old vocabulary.
                spec[name]["prompt"] = None
    return spec
