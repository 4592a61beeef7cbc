"""From the settings, and the model that a run starts from, to a tokenizer and a model's spec."""

import copy
import dataclasses
import inspect
from collections.abc import Sequence
from itertools import chain
from typing import Any

from pydantic import BaseModel

from asrkit.config import Config, FrontendSettings, TopSettings
from asrkit.data import Shards
from asrkit.encoders import Encoder
from asrkit.errors import ConfigError
from asrkit.layers import Frontend
from asrkit.models import CUSTOM, PARTS, Head, Spec, build_part, head_names, part_class
from asrkit.pretrained import StoredModel
from asrkit.text import CharacterTokenizer, Normalizer, Tokenizer, match_case, train_tokenizer


def sample_rate(config: Config, start: StoredModel | None) -> int:
    """That of the front end which the run will have."""
    part = _configured_parts(config).get("frontend") or (
        start.spec["frontend"] if start else {"type": "log_mel"}
    )
    return build_part("frontend", part).sample_rate


def make_tokenizer(
    config: Config, start: StoredModel | None, corpora: Sequence[Shards], *, labelled: bool = True
) -> Tokenizer:
    if not labelled:
        return start.tokenizer if start else CharacterTokenizer(["<blank>", "<unk>"])
    settings, texts = config.tokenizer, chain.from_iterable(shards.texts for shards in corpora)
    rules = settings.model_dump(exclude={"kind", "vocab_size", "add", "add_missing"}, exclude_defaults=True)
    if start is None or settings.kind or not head_names(start.spec):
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
    tokenizer = match_case(start.tokenizer.with_normalizer(normalizer), texts)
    tokens = [token for added in settings.add for token in tokenizer.normalizer(added).split()]
    if settings.add_missing:
        tokens += tokenizer.missing_characters(chain.from_iterable(shards.texts for shards in corpora))
    return tokenizer.with_tokens(tokens) if tokens else tokenizer


def make_spec(config: Config, start: StoredModel | None, tokenizer: Tokenizer) -> Spec:
    """The config's parts; for those that it leaves out, the parts of `start`."""
    inherited = copy.deepcopy(start.spec) if start else {}
    # A new part on a trained encoder gets that encoder's rate.
    dropout = (
        inherited.get("encoder", {}).get("dropout") if config.model.dropout is None else config.model.dropout
    )
    parts = _configured_parts(config, dropout)
    if head_names(parts):
        inherited = {name: part for name, part in inherited.items() if name not in head_names(inherited)}
    for part in inherited.values():
        if "dropout" in part and config.model.dropout is not None:
            part["dropout"] = dropout
    spec = {"frontend": _part("frontend", FrontendSettings(), dropout)} | inherited | parts
    if "encoder" not in spec:
        raise ConfigError("model.encoder is null, and there is no init_from to take one from. Leave it out.")
    if layers := config.finetune.encoder_layers:
        whole = spec["encoder"].get("layers")
        if not isinstance(whole, int):
            raise ConfigError("finetune.encoder_layers needs an encoder with one stack of layers. Drop it.")
        if layers > whole:
            raise ConfigError(f"finetune.encoder_layers is {layers}, but the encoder has only {whole}.")
        spec["encoder"]["layers"] = layers
    if top := config.finetune.top:
        spec["encoder"] |= _top_arguments(spec["encoder"], top)

    same_tokens = start is not None and tokenizer.pieces == start.tokenizer.pieces
    for name in head_names(spec):
        part, cls = spec[name], part_class(name, spec[name])
        arguments = part["options"] if part["type"] == CUSTOM else part
        if name in inherited and config.tokenizer.extends:
            arguments["vocab_size"] = tokenizer.vocab_size
        elif name not in inherited or not same_tokens:
            arguments |= cls.vocabulary_arguments(tokenizer)
        if name in inherited:
            arguments |= cls.finetuned_arguments(arguments, timestamps=config.finetune.timestamp_share > 0)
    return spec


def _top_arguments(encoder: dict[str, Any], top: TopSettings) -> dict[str, Any]:
    cls = part_class("encoder", encoder)
    arguments = cls.top_arguments(encoder, **top.model_dump()) if issubclass(cls, Encoder) else None
    if arguments is None:
        raise ConfigError(f"finetune.top is for w2v-BERT, and this encoder is a {cls.__name__}. Drop it.")
    return arguments


def _configured_parts(config: Config, dropout: float | None = None) -> Spec:
    settings = config.model
    sections = {name: getattr(settings, name) for name in PARTS} | settings.heads
    return {name: _part(name, section, dropout) for name, section in sections.items() if section}


def _part(name: str, section: BaseModel, dropout: float | None) -> dict[str, Any]:
    part: dict[str, Any] = {"type": name if name in PARTS else CUSTOM} | section.model_dump(mode="json")
    if part["type"] != CUSTOM:
        if part.get("dropout", 0) is None:
            del part["dropout"]
            part |= {} if dropout is None else {"dropout": dropout}
        return part
    cls = part_class(name, part)
    if not issubclass(cls, Encoder | Frontend | Head):
        return part
    if dropout is not None and "dropout" in inspect.signature(cls).parameters:
        part["options"].setdefault("dropout", dropout)
    return part | {"native": True}
