"""A run's corpora as shards: prepared for a new run, and found again for one under way."""

import dataclasses
from collections.abc import Sequence

from asrkit._console import log, quietly
from asrkit.config import Config, CorpusSettings
from asrkit.corpora import Corpus, read_corpus
from asrkit.data import Shards, find_shards, prepare
from asrkit.errors import CorpusError, DataError
from asrkit.run import CorpusRecord, Identity, different_run

_HASH_DIGITS = 12


@dataclasses.dataclass(frozen=True)
class Corpora:
    """Whole, and in the order of the config."""

    train: list[Shards]
    dev: list[Shards]

    @property
    def records(self) -> dict[str, list[CorpusRecord]]:
        return {"train": list(map(_record, self.train)), "dev": list(map(_record, self.dev))}


def _record(shards: Shards) -> CorpusRecord:
    return CorpusRecord(len(shards), shards.content_hash[:_HASH_DIGITS])


def _open(settings: CorpusSettings, config: Config, transcripts: bool) -> Corpus:
    return read_corpus(
        settings.path, **settings.reading, cache_dir=config.data.cache_dir, transcripts=transcripts
    )


def open_corpora(config: Config, *, labelled: bool) -> tuple[list[Corpus], list[Corpus]]:
    data = config.data
    return [_open(each, config, labelled) for each in data.train], [
        _open(each, config, True) for each in data.dev
    ]


def _prepare(corpus: Corpus, config: Config, sample_rate: int, *, is_new: bool) -> Shards:
    # A resumed run keeps its utterances, even if a decoder installed since could read more.
    return prepare(corpus, cache_dir=config.data.cache_dir, sample_rate=sample_rate, retry_unreadable=is_new)


def prepare_corpora(
    train: Sequence[Corpus], dev: Sequence[Corpus], config: Config, sample_rate: int
) -> Corpora:
    def prepared(corpora: Sequence[Corpus]) -> list[Shards]:
        return [_prepare(each, config, sample_rate, is_new=True) for each in corpora]

    corpora = Corpora(prepared(train), prepared(dev))
    for name, own in ("train", corpora.train), ("dev", corpora.dev):
        for shards in own:
            if not len(shards):
                first = "".join(f" The first is {x.id}: {x.reason.rstrip('.')}." for x in shards.problems[:1])
                raise DataError(
                    f"data.{name}: no entry of {shards.source} can be read.{first} See `asrkit inspect`."
                )
    return corpora


def find_corpora(stored: Identity, config: Config, sample_rate: int, *, labelled: bool) -> Corpora:
    """The shards that the run began with. A corpus that has other content now makes it another run."""
    found: dict[str, list[Shards]] = {"train": [], "dev": []}
    for name, corpora in found.items():
        settings = zip(getattr(stored.config.data, name), getattr(config.data, name), strict=True)
        for record, (old, new) in zip(stored.corpora[name], settings, strict=True):
            folder = find_shards(record.content, config.data.cache_dir)
            own = Shards(folder) if folder and (old.path, old.reading) == (new.path, new.reading) else None
            shards = _as_it_was(record, own, new, config, sample_rate, labelled or name == "dev")
            if _record(shards).content != record.content:
                raise different_run(config, {f"data.{name}": (record, f"{_record(shards)}, in {new.path}")})
            corpora.append(shards)
    return Corpora(**found)


def _as_it_was(
    record: CorpusRecord,
    own: Shards | None,
    settings: CorpusSettings,
    config: Config,
    sample_rate: int,
    transcripts: bool,
) -> Shards:
    """The corpus as it reads now or, where that cannot show a change, the run's `own` shards."""

    def instead(shards: Shards, why: str) -> Shards:
        log.info("The run goes on from its own shards of %s, since %s", settings.path, why)
        shards.verify()
        return shards

    if own and not record.as_read_today:
        return instead(own, "it began with a release that may have read the corpus differently.")
    try:
        with quietly():  # The run said it all when it began.
            now = _prepare(_open(settings, config, transcripts), config, sample_rate, is_new=False)
    except CorpusError as error:
        if own is None:
            raise
        return instead(own, f"the corpus cannot be read now: {error}")
    lost = {problem.id for problem in now.problems} & set(own.ids) if own else set()
    return instead(own, f"{len(lost):,} of its entries cannot be read now.") if own and lost else now
