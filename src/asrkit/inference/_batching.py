"""Decoding any number of recordings, of any length, in batches and in bounded memory."""

import itertools
from collections.abc import Callable, Iterable, Iterator

from asrkit.errors import AudioError
from asrkit.inference._joining import Assembly
from asrkit.inference._pieces import Piece
from asrkit.inference._reader import Job, PieceReader
from asrkit.inference._recording import Recording
from asrkit.inference._segments import Segment
from asrkit.inference._transcript import Transcript

Cut = Callable[[Recording], Iterable[Piece]]
#: The segments that have just been settled and, if a recording is over, what has come of it.
Step = tuple[list[Segment], Transcript | AudioError | None]


def decode(
    reader: PieceReader, recordings: Iterable[Recording], cut: Cut, pool_samples: int
) -> Iterator[Step]:
    """Transcribe each recording in turn, with a step for each piece.

    Args:
        pool_samples: How much is read ahead, so that it can be sorted by length.
    """
    assembly = reader.assembly()
    for pool in _pools(recordings, cut, pool_samples):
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


def _pools(recordings: Iterable[Recording], cut: Cut, size: int) -> Iterator[list[list[Job] | AudioError]]:
    pool: list[list[Job] | AudioError] = []
    samples = 0
    for recording in recordings:
        try:
            for group in _groups(cut(recording), size):
                pool.append([Job(recording, piece) for piece in group])
                samples += group[-1].end - group[0].start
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
