"""Long recordings as arrays that lie on the disk, so that many threads can each hold one."""

import itertools
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

_MOST_BYTES = 2 << 20

_folder: ContextVar[Path | None] = ContextVar("spill_folder", default=None)


@contextmanager
def spilling_to(folder: Path) -> Iterator[None]:
    """Map the long arrays that this thread loads or gathers from nameless files in `folder`."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def gather(pieces: Iterator[np.ndarray], dtype: type = np.float32) -> np.ndarray:
    """Join pieces without holding them twice."""
    opening = list(itertools.islice(pieces, 2))
    if len(opening) == 1:
        return opening[0]
    content, folder, pieces = bytearray(), _folder.get(), itertools.chain(opening, pieces)
    for piece in pieces:
        content += piece.data
        if folder and len(content) > _MOST_BYTES:
            with tempfile.TemporaryFile(dir=folder) as file:
                file.writelines(itertools.chain([content], (rest.data for rest in pieces)))
                file.flush()
                mapped = mmap.mmap(file.fileno(), 0)
            return np.ndarray(len(mapped) // opening[0].itemsize, dtype, mapped)
    return np.frombuffer(content, dtype)


def in_blocks(samples: np.ndarray, size: int = 1 << 19) -> Iterator[np.ndarray]:
    """Go through an array. If it is mapped, only the block in hand takes memory."""
    for start in range(0, len(samples), size):
        yield samples[start : start + size]
        if isinstance(samples.base, mmap.mmap):
            samples.base.madvise(mmap.MADV_DONTNEED)
