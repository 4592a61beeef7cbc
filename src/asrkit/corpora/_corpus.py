"""A corpus in any format, as one sequence of utterances."""

import dataclasses
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from asrkit._cache import default_cache_dir
from asrkit.corpora._columns import check_roles
from asrkit.corpora._detect import Reader, detect
from asrkit.corpora._openslr import find_librispeech
from asrkit.corpora._subsets import choose_subset
from asrkit.corpora._utterance import Entry, Problem, Utterance
from asrkit.errors import CorpusError
from asrkit.quickstart import build_corpus


@dataclasses.dataclass(frozen=True)
class Corpus:
    """What `read_corpus` returns. Each iteration reads the listing again, in the same order, and no audio."""

    source: str
    format: str
    path: Path
    _read: Reader = dataclasses.field(repr=False)
    _subset: Callable[[], set[str]] | None = dataclasses.field(default=None, repr=False)

    @property
    def is_subset(self) -> bool:
        return self._subset is not None

    def entries(self) -> Iterator[Utterance | Problem]:
        """Every entry, faulty ones included. An id that comes again gets `#2`, `#3` and so on."""
        chosen = self._subset() if self._subset else None
        entry = None
        for entry in _with_unique_ids(self._read()):
            if chosen is None or entry.id in chosen:
                yield entry
        if entry is None:
            raise CorpusError(f"{self.source}: lists no utterances.")

    def __iter__(self) -> Iterator[Utterance]:
        return (entry for entry in self.entries() if isinstance(entry, Utterance))


def read_corpus(
    source: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    hours: float | None = None,
    speakers: int | None = None,
    seed: int = 0,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Corpus:
    """Open a manifest, a folder (a prepared one too), a pattern of TFRecord shards, or a corpus by name.

    The names are `librispeech:NAME`, `quickstart:train` and `quickstart:dev`; `cache_dir` keeps their files.
    `columns` says which column holds the `audio`, `text`, `id`, `speaker`, `offset`, `duration` or `end`.
    `hours` and `speakers` cut a subset that is balanced across speakers and fixed by `seed`.
    Raises CorpusError if the source is unreadable or ambiguous; a fault in one entry is a `Problem`.
    """
    source, columns = os.fspath(source), dict(columns or {})
    check_roles(columns)
    for name, value in ("hours", hours), ("speakers", speakers):
        if value is not None and not value > 0:
            raise CorpusError(f"{source}: `{name}` must be above 0, not {value}.")
    if not source or "://" in source:
        raise CorpusError(f"{source!r} is not a local path. Give a manifest or a folder on this machine.")
    path = _locate(source, Path(cache_dir or default_cache_dir(), "corpora").expanduser().absolute())
    try:
        name, read = detect(path, columns)
    except OSError as error:
        raise CorpusError(f"{source}: cannot be read: {error.strerror or error}.") from error
    if hours is None and speakers is None:
        return Corpus(source, name, path, read)

    @functools.cache
    def subset() -> set[str]:
        return choose_subset(_with_unique_ids(read()), source, hours=hours, speakers=speakers, seed=seed)

    return Corpus(source, name, path, read, subset)


def _locate(source: str, cache: Path) -> Path:
    family, colon, name = source.partition(":")
    family, name = family.lower(), name.strip()
    if colon and family == "librispeech":
        return find_librispeech(name, cache)
    if colon and family == "quickstart":
        if name not in ("train", "dev"):
            raise CorpusError(f"{source}: no such corpus. There are quickstart:train and quickstart:dev.")
        train, dev = build_corpus(cache)
        return train if name == "train" else dev
    return Path(os.path.expanduser(source)).absolute()


def _with_unique_ids(entries: Iterable[Entry]) -> Iterator[Entry]:
    # Eight bytes of hash for each id, where a set of the strings would take over a hundred.
    buckets: dict[int, bytearray] = defaultdict(bytearray)
    repeats: Counter[str] = Counter()

    def claim(name: str) -> bool:
        bucket, digest = buckets[hash("/" + name) & 0xFFFF], hash(name).to_bytes(8, "little", signed=True)
        if digest in bucket:
            return False
        bucket += digest
        return True

    for entry in entries:
        name = entry.id
        while not claim(name):
            repeats[entry.id] += 1
            name = f"{entry.id}#{repeats[entry.id] + 1}"
        yield entry if name is entry.id else dataclasses.replace(entry, id=name)
