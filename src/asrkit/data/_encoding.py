"""Decoding a corpus's entries into shards: in parallel, in order, and in bounded memory."""

import dataclasses
import hashlib
import itertools
import os
import random
import shutil
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from asrkit._console import log, progress
from asrkit.audio import collect_warnings, spilling_to
from asrkit.corpora import Problem, Utterance
from asrkit.errors import AudioError, DataError
from asrkit.shards import VERSION, Encoded, Shards, ShardWriter

_DECODING = 2  # Raise it when the loader gives other samples for a file: new runs then get new shards.
_SIZE_SAMPLE = 24
_MAX_THREADS = 32

Entries = Callable[[], Iterable[Utterance | Problem]]


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclasses.dataclass(frozen=True)
class Survey:
    """What one pass over the entries tells, with no audio decoded."""

    fingerprint: str
    entries: int
    sample: list[Utterance | Problem]


def survey_entries(entries: Entries, sample_rate: int) -> Survey:
    digest = hashlib.sha256(f"{VERSION} {_DECODING} {sample_rate}".encode())
    sample: list[tuple[int, Utterance | Problem]] = []
    chooser, count = random.Random(0), 0
    for count, entry in enumerate(entries(), start=1):
        digest.update((ascii(entry) if isinstance(entry, Problem) else entry.signature()).encode())
        if count <= _SIZE_SAMPLE:
            sample.append((count, entry))
        elif (slot := chooser.randrange(count)) < _SIZE_SAMPLE:
            sample[slot] = count, entry
    # In the corpus's order, since a Parquet file or a compressed archive is quick to read only forwards.
    return Survey(digest.hexdigest()[:32], count, [entry for _, entry in sorted(sample)])


def write_shards(
    folder: Path, source: str, entries: Entries, survey: Survey, sample_rate: int, elsewhere: str
) -> Shards:
    """Make `folder` a prepared one, going on from whatever an interrupted call left in it."""
    writer = ShardWriter(folder)
    _check_disk(folder, survey, writer.entries_done, sample_rate, elsewhere)
    _write(writer, folder, source, entries, survey, sample_rate)
    if survey_entries(entries, sample_rate).fingerprint != survey.fingerprint:
        shutil.rmtree(folder)
        raise DataError(f"{source} changed while it was being prepared. Run again when it is complete.")
    writer.finish(source=source, fingerprint=survey.fingerprint, sample_rate=sample_rate)
    shards = Shards(folder)
    if writer.entries_done:  # What an earlier call wrote has lain on the disk since.
        shards.verify()
    return shards


def _check_disk(folder: Path, survey: Survey, done: int, sample_rate: int, elsewhere: str) -> None:
    # Manifests may give wrong durations or none, so the size is estimated by decoding a random sample.
    sampled = sum(len(_encode(entry, sample_rate, folder).record) for entry in survey.sample)
    needed = sampled * (survey.entries - done) / max(len(survey.sample), 1)
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise DataError(
            f"{folder}: the shards need about {needed / 1e6:,.0f} MB more, and the disk has "
            f"{free / 1e6:,.0f} MB free. Free some space, or {elsewhere}."
        )


def _write(
    writer: ShardWriter, folder: Path, source: str, entries: Entries, survey: Survey, sample_rate: int
) -> None:
    done = writer.entries_done
    resumed = f", continuing after {done:,}" if done else ""
    log.info("Preparing %s: %s entries%s", source, f"{survey.entries:,}", resumed)
    threads = min(usable_cores(), _MAX_THREADS)

    def encoded(advance: Callable[[float], None]) -> Generator[Encoded, None, None]:
        # Decoders release the GIL. A short queue keeps the order, and long recordings wait on the disk.
        pending: deque[Future[Encoded]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for entry in itertools.islice(entries(), done, None):
                pending.append(pool.submit(_encode, entry, sample_rate, folder))
                if len(pending) > 4 * threads:
                    yield pending.popleft().result()
                    advance(1)
            yield from (future.result() for future in pending)

    with progress("Preparing", survey.entries - done) as advance, closing(encoded(advance)) as records:
        writer.write(records)


def _encode(entry: Utterance | Problem, sample_rate: int, folder: Path) -> Encoded:
    if isinstance(entry, Problem):
        return Encoded.of_problem(entry)
    with spilling_to(folder), collect_warnings() as warnings:
        try:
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
