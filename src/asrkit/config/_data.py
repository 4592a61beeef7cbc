"""Settings under `data`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from asrkit.config._section import Section, Share


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a known encoding, such as cp1250 or gbk") from None
    return name


class CorpusSettings(Section):
    """One corpus. A plain path stands for `{path: ...}`."""

    path: Annotated[str, Field(min_length=1)]
    """A manifest, folder or pattern, its URL, `librispeech:NAME`, `quickstart:train` or `quickstart:dev`."""
    weight: PositiveFloat | None = None
    """Its share of the training audio, relative to the other corpora's weights."""
    hours: PositiveFloat | None = None
    """Use only this many hours, balanced across speakers."""
    speakers: PositiveInt | None = None
    """Use only this many speakers."""
    columns: dict[str, str] | None = None
    """A table's column names, if they are not recognised: `{audio: file, text: words}`."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] | None = None
    """Of its text files, if that is not UTF-8, UTF-16 or Windows-1252: `cp1250`, `gbk`."""


class DevCorpusSettings(CorpusSettings):
    """One dev corpus. It has the keys of a training corpus, and one more."""

    guard: Share | None = None
    """Make it a guard: it is no part of the dev score, and weights are not saved as `model/` if its error
    rate is higher than that of `init_from` by more than this. 0.02 is two points."""


def _as_corpus_list(value: Any) -> Any:
    entries = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [_as_corpus(entry) for entry in entries]


def _as_corpus(entry: Any) -> Any:
    if isinstance(entry, CorpusSettings):
        return entry.model_dump(exclude_defaults=True)
    return {"path": str(entry)} if isinstance(entry, str | Path) else entry


Corpora = Annotated[tuple[CorpusSettings, ...], BeforeValidator(_as_corpus_list)]


class DataSettings(Section):
    """Corpora, and what is left out of training."""

    train: Annotated[Corpora, Field(min_length=1)]
    """A corpus or a list of them."""
    dev: Annotated[tuple[DevCorpusSettings, ...], BeforeValidator(_as_corpus_list)] = ()
    """Corpora to evaluate on. Without any, `model/` holds the last weights."""
    dev_share: Annotated[float, Field(gt=0, le=0.5)] | None = None
    """Hold this share of the first training corpus out as a dev corpus, with no speaker or sentence in common
    where that can be done."""
    cache_dir: Path | None = None
    """Where shards are kept; by default `$ASRKIT_CACHE`, or else `~/.cache/asrkit`."""
    min_seconds: NonNegativeFloat = 0.0
    """Shorter training utterances are left out and reported."""
    max_seconds: PositiveFloat = 30.0
    """Longer training utterances are left out and reported, never truncated."""
    max_target_length: PositiveInt = 512
    """Training utterances with more labels are left out and reported, never truncated."""
    max_skipped_share: Share = 0.1
    """Stop if more than this share of the utterances would be left out."""
    buckets: PositiveInt | Literal["auto"] = "auto"
    """Length buckets. More of them mean less padding and more compiling."""
    join_seconds: PositiveFloat | None = None
    """Join utterances of one language into windows of up to this length, anew in each epoch. A quarter of the
    windows have a random length. An update has `train.batch_seconds` / `join_seconds` of them."""

    @model_validator(mode="after")
    def _weights_for_all_or_none(self) -> Self:
        if len({corpus.weight is None for corpus in self.train}) > 1:
            raise ValueError("give every training corpus a weight, or none")
        return self
