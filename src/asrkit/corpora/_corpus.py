"""A corpus in any format, as one sequence of utterances."""

import dataclasses
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from asrkit._cache import default_cache_dir
from asrkit.corpora._columns import check_roles
from asrkit.corpora._detect import detect
from asrkit.corpora._formats import READERS
from asrkit.corpora._formats.prepared import prepared_utterances
from asrkit.corpora._openslr import find_librispeech
from asrkit.corpora._paths import to_location
from asrkit.corpora._reader import ReadOptions
from asrkit.corpora._remote import Location, RemotePath
from asrkit.corpora._shard_sets import with_missing
from asrkit.corpora._subsets import choose_subset
from asrkit.corpora._utterance import Entry, Problem, Utterance
from asrkit.errors import CorpusError
from asrkit.quickstart import build_corpus
from asrkit.shards import Shards


@dataclasses.dataclass(frozen=True)
class Corpus:
    """What `read_corpus` returns. Each iteration reads the listing again, in the same order, and no audio.

    `path` is a `Path`, or for a remote corpus an object whose `str` is the URL.
    """

    source: str
    format: str
    path: Location
    _read: Callable[[], Iterator[Entry]] = dataclasses.field(repr=False)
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
    encoding: str | None = None,
    transcripts: bool = True,
    extras: bool = False,
) -> Corpus:
    """Open a manifest, a folder, a pattern of shards, the URL of any of these, or a corpus by name.

    Args:
        source: The names are `librispeech:NAME`, `quickstart:train` and `quickstart:dev`.
        columns: Which column holds the `audio`, `text`, `id`, `speaker`, `language`, `channel`, `offset`,
            `duration` or `end`. An empty name says that none does.
        hours, speakers: Cut a subset that is balanced across speakers and fixed by `seed`.
        cache_dir: Where named corpora and copies of remote files are kept.
        encoding: Of its text files, where that cannot be detected.
        transcripts: If False, audio needs none, and gets "" where it has none.
        extras: Keep the other columns of a table, in each utterance's `extras`.

    Raises:
        CorpusError: The source is unreadable or ambiguous. A fault in one entry is a `Problem` instead.
    """
    source = source.url if isinstance(source, RemotePath) else os.fspath(source)
    columns = dict(columns or {})
    check_roles(columns)
    for name, value in ("hours", hours), ("speakers", speakers):
        if value is not None and not value > 0:
            raise CorpusError(f"{source}: `{name}` must be above 0, not {value}.")
    if not source:
        raise CorpusError("The corpus's path is empty. Give a manifest, a folder or a URL.")
    if encoding is not None:
        _check_encoding(encoding)
    cache = Path(cache_dir or default_cache_dir(), "corpora").expanduser().absolute()
    options = ReadOptions(columns, encoding, transcripts, downloads=cache / "remote", extras=extras)
    path = _find_named(source, cache) or to_location(source, options.downloads)
    try:
        name, paths, missing = detect(path, options)
        reader = READERS[name](paths, options)
    except OSError as error:
        raise CorpusError(f"{source}: cannot be read: {error.strerror or error}.") from error

    def entries() -> Iterator[Entry]:
        return with_missing(reader.entries(), len(paths), missing)

    @functools.cache
    def subset() -> set[str]:
        return choose_subset(_with_unique_ids(entries()), source, hours=hours, speakers=speakers, seed=seed)

    is_audio_folder = name in ("table", "jsonl") and reader.path.name.lower().startswith("metadata.")
    name = "audiofolder" if is_audio_folder else reader.dialect or name
    is_whole = hours is None and speakers is None
    return Corpus(source, name, path, entries, None if is_whole else subset)


def prepared_corpus(parts: Sequence[Shards]) -> Corpus:
    """Shards that are open already, or parts of them, as one corpus."""
    source = " and ".join(shards.source for shards in parts)
    return Corpus(source, "prepared", parts[0].path, lambda: chain(*map(prepared_utterances, parts)))


def _check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise CorpusError(f"{encoding!r} is not a known encoding. Give one such as cp1250 or gbk.") from error


def _find_named(source: str, cache: Path) -> Path | None:
    family, colon, name = source.partition(":")
    family, name = family.lower(), name.strip()
    if colon and family == "librispeech":
        return find_librispeech(name, cache)
    if colon and family == "quickstart":
        if name not in ("train", "dev"):
            raise CorpusError(f"{source}: no such corpus. There are quickstart:train and quickstart:dev.")
        train, dev = build_corpus(cache)
        return train if name == "train" else dev
    return None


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
