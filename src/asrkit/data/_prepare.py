"""From a corpus to its shards: found in the cache, or decoded in parallel and written."""

import dataclasses
import hashlib
import itertools
import os
import random
import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import filelock

from asrkit._cache import default_cache_dir
from asrkit._console import log, progress
from asrkit.audio import collect_warnings
from asrkit.corpora import Corpus, Problem, Utterance, read_corpus
from asrkit.errors import AudioError, DataError
from asrkit.shards import (
    MANIFEST,
    UNFINISHED,
    VERSION,
    Encoded,
    NewerFormatError,
    Shards,
    ShardWriter,
    is_prepared,
    read_manifest,
)

_LOCK = ".asrkit-lock"
_SIZE_SAMPLE = 24
_MAX_THREADS = 32

Entries = Callable[[], Iterable[Utterance | Problem]]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prepare(
    corpus: Corpus | str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    sample_rate: int = 16000,
    retry_unreadable: bool = True,
) -> Shards:
    """Decode a corpus into TFRecord shards, unless that has been done and the corpus is unchanged.

    An interrupted call continues where it stopped. Processes that prepare the same corpus share the result.
    Shards that exist are verified: damaged ones are made anew from the corpus, or refused if there is none.

    Args:
        corpus: A corpus, or whatever `read_corpus` takes. A folder that is already prepared is used as it is.
        out: The folder to write: new, empty, or prepared earlier from the same path.
            By default, one under `cache_dir`.
        cache_dir: By default, `default_cache_dir()`.
        sample_rate: The rate to store.
        retry_unreadable: Prepare anew if an entry that could not be read now can, as after installing a
            decoder. A run that resumes needs its shards as they were.
    """
    if sample_rate < 1:
        raise DataError(f"The sample rate is {sample_rate}; it must be positive, such as 16000.")
    if isinstance(corpus, str | os.PathLike):
        corpus = read_corpus(corpus, cache_dir=cache_dir)
    if corpus.format == "prepared":
        folder = Path(str(corpus.path))
        if not corpus.is_subset:
            return _warn_of_audio(_open_prepared(folder, out, sample_rate))
        if out and Path(out).expanduser().resolve() == folder.resolve():
            raise DataError(f"{out} is the corpus itself. Give a new or empty folder for the shards.")
    return _warn_of_audio(
        prepare_entries(
            str(corpus.path),
            corpus.entries,
            out=out,
            cache_dir=cache_dir,
            sample_rate=sample_rate,
            retry_unreadable=retry_unreadable,
        )
    )


def _warn_of_audio(shards: Shards) -> Shards:
    """Sum up the loader's warnings, a line for each kind."""
    by_kind = defaultdict(list)
    for index, warnings in shards.warnings.items():
        for warning in warnings:
            by_kind[warning.kind].append((index, warning.message))
    for found in by_kind.values():
        index, message = found[0]
        amount = f"{len(found):,} of {len(shards):,} utterances"
        log.warning(
            "%s: %s have faulty audio, such as %r: %s", shards.source, amount, shards.ids[index], message
        )
    return shards


def prepare_entries(
    source: str,
    entries: Entries,
    *,
    out: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None,
    sample_rate: int,
    retry_unreadable: bool = True,
) -> Shards:
    source = source if "://" in source else os.path.abspath(source)
    source = source.encode(errors="backslashreplace").decode()
    survey = _survey(entries, sample_rate)
    cache = Path(cache_dir or default_cache_dir(), "shards", survey.fingerprint)
    folder = (cache if out is None else Path(out)).expanduser().absolute()
    elsewhere = "set data.cache_dir to another folder" if out is None else "give another output folder"

    def reusable() -> Shards | None:
        shards = _whole_shards(folder, survey.fingerprint)
        if shards is not None and retry_unreadable and _has_become_readable(shards, entries):
            return None
        return shards

    try:
        if (shards := reusable()) is not None:
            return shards
        if out is not None:
            _refuse_foreign_folder(folder)
        with _locked(folder):
            if (shards := reusable()) is not None:
                return shards
            if is_prepared(folder):
                if out is not None:
                    _refuse_other_corpus(folder, source)
                log.info("The shards in %s are damaged or out of date, and will be replaced.", folder)
            writer = ShardWriter(folder, survey.fingerprint)
            _check_disk(folder, survey, writer.entries_done, sample_rate, elsewhere)
            _write(writer, source, entries, survey, sample_rate)
            writer.publish(source=source, sample_rate=sample_rate)
            shards = Shards(folder)
            if writer.entries_done:  # What an earlier call wrote has lain on the disk since.
                shards.verify()
            return shards
    except OSError as error:
        raise DataError(
            f"{error.filename or folder}: {error.strerror or error}, while preparing {source}. "
            f"Fix that and run again to continue, or {elsewhere}."
        ) from error


def _open_prepared(path: Path, out: str | os.PathLike[str] | None, sample_rate: int) -> Shards:
    shards = Shards(path)
    if out is not None and Path(out).expanduser().resolve() != path.resolve():
        raise DataError(f"{path} is already prepared. Use it as it is, or copy the folder to {out}.")
    if shards.sample_rate != sample_rate:
        raise DataError(
            f"{path} was prepared at {shards.sample_rate} Hz, but {sample_rate} Hz is needed. "
            f"Prepare {shards.source} again with --sample-rate {sample_rate}."
        )
    shards.verify()
    return shards


@dataclasses.dataclass(frozen=True)
class _Survey:
    """What one pass over the entries tells, with no audio decoded."""

    fingerprint: str
    entries: int
    sample: list[Utterance | Problem]


def _survey(entries: Entries, sample_rate: int) -> _Survey:
    digest = hashlib.sha256(f"{VERSION} {sample_rate}".encode())
    sample: list[tuple[int, Utterance | Problem]] = []
    chooser, count = random.Random(0), 0
    for count, entry in enumerate(entries(), start=1):
        digest.update(entry.signature().encode())
        if count <= _SIZE_SAMPLE:
            sample.append((count, entry))
        elif (slot := chooser.randrange(count)) < _SIZE_SAMPLE:
            sample[slot] = count, entry
    # In the corpus's order, since a Parquet file or a compressed archive is quick to read only forwards.
    return _Survey(digest.hexdigest()[:32], count, [entry for _, entry in sorted(sample)])


def _whole_shards(folder: Path, fingerprint: str) -> Shards | None:
    """The shards in `folder` if they are whole and current."""
    if not is_prepared(folder):
        return None
    try:
        shards = Shards(folder)
        if shards.fingerprint != fingerprint:
            return None
        shards.verify()
    except NewerFormatError:
        raise
    except DataError:
        return None
    return shards


def _has_become_readable(shards: Shards, entries: Entries) -> bool:
    """A new decoder or a changed permission makes a file readable without changing the fingerprint."""
    if not (unreadable := {problem.id for problem in shards.problems}):
        return False
    unreadable.difference_update(shards.ids)
    return any(entry.id in unreadable and _encode(entry, shards.sample_rate).record for entry in entries())


def _refuse_foreign_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder} is a file. Give a new or empty folder for the shards.")
    if not folder.exists():
        return
    names = {entry.name for entry in folder.iterdir()} - {_LOCK, "lost+found", ".DS_Store"}
    if names and UNFINISHED not in names and not (MANIFEST in names and is_prepared(folder)):
        raise DataError(
            f"{folder} holds other files, such as {min(names)}. Give a new or empty folder for the shards."
        )


def _refuse_other_corpus(folder: Path, source: str) -> None:
    # They may be the last copy of that corpus.
    if (other := read_manifest(folder)["source"]) != source:
        raise DataError(f"{folder} holds the shards of {other}. Delete it, or give another output folder.")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        log.info("Waiting for another process that is preparing %s", folder)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _check_disk(folder: Path, survey: _Survey, done: int, sample_rate: int, elsewhere: str) -> None:
    # Manifests may give wrong durations or none, so the size is estimated by decoding a random sample.
    sampled = sum(len(_encode(entry, sample_rate).record) for entry in survey.sample)
    needed = sampled * (survey.entries - done) / max(len(survey.sample), 1)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise DataError(
            f"{folder}: the shards need about {needed / 1e6:,.0f} MB more, and the disk has "
            f"{free / 1e6:,.0f} MB free. Free some space, or {elsewhere}."
        )


def _write(writer: ShardWriter, source: str, entries: Entries, survey: _Survey, sample_rate: int) -> None:
    done = writer.entries_done
    resumed = f", continuing after {done:,}" if done else ""
    log.info("Preparing %s: %s entries%s", source, f"{survey.entries:,}", resumed)
    threads = min(usable_cores(), _MAX_THREADS)

    def encoded(advance: Callable[[float], None]) -> Generator[Encoded, None, None]:
        # Decoders release the GIL. A short queue keeps the order, and the memory bounded.
        pending: deque[Future[Encoded]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for entry in itertools.islice(entries(), done, None):
                pending.append(pool.submit(_encode, entry, sample_rate))
                if len(pending) > 4 * threads:
                    yield pending.popleft().result()
                    advance(1)
            yield from (future.result() for future in pending)

    with progress("Preparing", survey.entries - done) as advance, closing(encoded(advance)) as records:
        writer.write(records)
    if _survey(entries, sample_rate).fingerprint != survey.fingerprint:
        writer.discard()
        raise DataError(f"{source} changed while it was being prepared. Run again when it is complete.")


def _encode(entry: Utterance | Problem, sample_rate: int) -> Encoded:
    if isinstance(entry, Problem):
        return Encoded.of_problem(entry)
    try:
        with collect_warnings() as warnings:
            audio = entry.load(sample_rate)
    except AudioError as error:
        return Encoded.of_problem(Problem(entry.id, str(error), entry.place))
    return Encoded.of_utterance(
        audio,
        sample_rate,
        id=entry.id,
        text=entry.text,
        speaker=entry.speaker,
        language=entry.language or "",
        warnings=warnings,
    )
