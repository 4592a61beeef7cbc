"""Decoding any number of recordings, of any length, in batches and in bounded memory."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator

from asrkit.errors import AudioError
from asrkit.inference._joining import Assembly
from asrkit.inference._pieces import Piece
from asrkit.inference._reader import Job, PieceReader
from asrkit.inference._recording import Recording
from asrkit.inference._segments import Segment
from asrkit.inference._threads import Ahead
from asrkit.inference._transcript import Transcript

Cut = Callable[[Recording], Iterable[Piece]]
Pool = list[list[Job] | AudioError]
#: The segments that have just been settled and, if a recording is over, what has come of it.
Step = tuple[list[Segment], Transcript | AudioError | None]


def decode(
    reader: PieceReader,
    recordings: Iterable[Recording],
    cut: Cut,
    *,
    group_samples: int,
    pool_samples: int,
    threads: int,
) -> Iterator[Step]:
    """Transcribe each recording in turn, with a step for each piece.

    Args:
        group_samples: How much of a recording votes on its language at once.
        pool_samples: How much is gathered, so that it can be sorted by length.
        threads: How many recordings are read at once, while the model runs. With 0, it waits for each pool.
    """

    def groups(recording: Recording) -> Iterator[list[Job]]:
        for group in _groups(cut(recording), group_samples):
            yield [Job(recording, piece) for piece in group]

    sources = map(groups, recordings)
    pools = (
        Ahead(_pools(_started(sources, threads), pool_samples)) if threads else _pools(sources, pool_samples)
    )
    with contextlib.closing(pools):
        assembly = reader.assembly()
        for pool in pools:
            reader.read([item for item in pool if isinstance(item, list)])
            for item in pool:
                if isinstance(item, AudioError):
                    yield [], item
                    assembly = reader.assembly()
                    continue
                for job in item:
                    yield _step(reader, assembly, job)
                    if job.piece.last:
                        assembly = reader.assembly()
            pool.clear()


def _step(reader: PieceReader, assembly: Assembly, job: Job) -> Step:
    settled = reader.add(assembly, job)
    return settled, reader.finished(assembly, job.recording) if job.piece.last else None


def _started(sources: Iterator[Iterator[list[Job]]], count: int) -> Iterator[Iterator[list[Job]]]:
    """The same recordings, of which `count` are always being read, each on a thread of its own."""
    reading = deque(map(Ahead, itertools.islice(sources, count)))
    try:
        while reading:
            yield reading[0]
            reading.popleft()
            reading.extend(map(Ahead, itertools.islice(sources, 1)))
    finally:
        for source in reading:
            source.close()


def _pools(sources: Iterable[Iterable[list[Job]]], size: int) -> Generator[Pool, None, None]:
    pool: Pool = []
    samples = 0
    for source in sources:
        try:
            for group in source:
                pool.append(group)
                samples += group[-1].piece.end - group[0].piece.start
                if samples >= size:
                    yield pool
                    pool, samples = [], 0
        except AudioError as error:
            pool.append(error)
    yield pool


def _groups(pieces: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """Pieces that vote on their language together. Other recordings have no say in which those are."""
    remaining = iter(pieces)
    for first in remaining:
        group = []
        for piece in itertools.chain([first], remaining):
            group.append(piece)
            if piece.end - first.start >= size:
                break
        yield group
