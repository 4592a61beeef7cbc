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

from asrkit._left_out import MAX_SKIPPED_SHARE
from asrkit.config._section import Mark, Section, Share


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not a known encoding, such as cp1250 or gbk") from None
    return name


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class CorpusSettings(Section):
    """One corpus. A plain path stands for `{path: ...}`."""

    path: Annotated[str, Field(min_length=1), Mark.CORPUS_PATH]
    """A manifest, folder or pattern, its URL, `librispeech:NAME`, `quickstart:train` or `quickstart:dev`."""
    weight: PositiveFloat | None = None
    """Its share of the training audio, relative to the other corpora's weights."""
    hours: PositiveFloat | None = None
    """Use only this many hours, balanced across speakers."""
    speakers: PositiveInt | None = None
    """Use only this many speakers."""
    columns: dict[str, str] | None = None
    """A table's column names, if they are not recognised: `{audio: file, text: words}`."""
    encoding: Encoding | None = None
    """Of its text files, if that cannot be told from them: `cp1250`, `gbk`."""

    @property
    def reading(self) -> dict[str, Any]:
        """The options of `read_corpus`."""
        return self.model_dump(include={"hours", "speakers", "columns", "encoding"})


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


def _one_for_all(shares: Any) -> Any:
    return shares[0] if isinstance(shares, list | tuple) and len(shares) == 1 else shares


_HeldOut = Annotated[float, Field(ge=0, le=0.5)]
Corpora = Annotated[tuple[CorpusSettings, ...], BeforeValidator(_as_corpus_list)]


class DataSettings(Section):
    """Corpora, and what is left out of training."""

    train: Annotated[Corpora, Field(min_length=1)]
    """A corpus or a list of them."""
    dev: Annotated[tuple[DevCorpusSettings, ...], BeforeValidator(_as_corpus_list)] = ()
    """Corpora to evaluate on. By default, a part of the training data is held out. With `[]` nothing is, and
    `model/` holds the last weights."""
    dev_share: Annotated[
        _HeldOut | tuple[_HeldOut, ...] | None, BeforeValidator(_one_for_all), Mark.CHOSEN, Mark.DEFINES_RUN
    ] = None
    """Hold this share of each training corpus out as dev, with no speaker or sentence in common where that
    can be done. A list gives each corpus its own share."""
    cache_dir: Annotated[Path | None, Mark.OUTPUT_PATH, Mark.LOCAL] = None
    """Where shards are kept; by default `$ASRKIT_CACHE`, or else `~/.cache/asrkit`."""
    min_seconds: Annotated[NonNegativeFloat, Mark.PLANS_BATCHES] = 0.0
    """Shorter training utterances are left out and reported."""
    max_seconds: Annotated[PositiveFloat, Mark.PLANS_BATCHES] = 30.0
    """Longer training utterances are left out and reported, never truncated."""
    max_target_length: Annotated[PositiveInt, Mark.PLANS_BATCHES] = 512
    """Training utterances with more labels are left out and reported, never truncated."""
    max_skipped_share: Share = MAX_SKIPPED_SHARE
    """Stop if more than this share of the utterances would be left out."""
    screen: Annotated[bool, Mark.PLANS_BATCHES] = True
    """Leave out text over silence, speech with no text, and training rows that are also in dev, and draw only
    the speeds at which an utterance fits."""
    buckets: Annotated[PositiveInt | Literal["auto"], Mark.PLANS_BATCHES] = "auto"
    """Length buckets. More of them mean less padding and more compiling."""
    join_seconds: Annotated[PositiveFloat | None, Mark.CHOSEN, Mark.PLANS_BATCHES] = None
    """Join utterances of one language into windows of up to this length, anew in each epoch. A quarter of the
    windows have a random length. An update has `train.batch_seconds` / `join_seconds` of them."""

    @property
    def held_out_shares(self) -> tuple[float, ...]:
        """One for each training corpus."""
        if isinstance(self.dev_share, tuple):
            return self.dev_share
        return (self.dev_share or 0.0,) * len(self.train)

    @property
    def goes_without_dev(self) -> bool:
        """Whether these settings ask for no dev corpus at all."""
        is_said = bool(self.model_fields_set & {"dev", "dev_share"})
        return is_said and not self.dev and not any(self.held_out_shares)

    @model_validator(mode="after")
    def _a_share_for_each_corpus(self) -> Self:
        if len(self.held_out_shares) != len(self.train):
            raise ValueError("dev_share must be one number, or one for each training corpus")
        return self

    @model_validator(mode="after")
    def _weights_for_all_or_none(self) -> Self:
        if len({corpus.weight is None for corpus in self.train}) > 1:
            raise ValueError("give every training corpus a weight, or none")
        return self
