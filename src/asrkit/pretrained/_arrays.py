"""Weights that stay on disk until they are asked for, so that loading holds about one copy of them."""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors

from asrkit.errors import ModelError

Reader = Callable[[], np.ndarray]


class LazyArrays(Mapping[str, np.ndarray]):
    """Arrays by name. Each look-up calls the array's reader, and nothing is kept."""

    def __init__(self, readers: Mapping[str, Reader]) -> None:
        self._readers = dict(readers)

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> "LazyArrays":
        return cls({name: functools.partial(arrays.__getitem__, name) for name in arrays})

    @classmethod
    def open(cls, path: Path) -> "LazyArrays":
        """The arrays of a safetensors file. It stays open, so they can be read even if it is replaced."""
        # Not mapped into memory, where the file's pages would count as a second copy.
        file = safetensors.safe_open(path, "numpy", backend="pread")

        def read(name: str) -> np.ndarray:
            try:
                return file.get_tensor(name)
            except (OSError, safetensors.SafetensorError) as error:
                raise ModelError(f"{path} cannot be read ({error}). Copy or download it again.") from error

        return cls({name: functools.partial(read, name) for name in file.keys()})  # noqa: SIM118

    def renamed(self, rename: Callable[[str], str]) -> "LazyArrays":
        return LazyArrays({rename(name): reader for name, reader in self._readers.items()})

    def __or__(self, other: Mapping[str, np.ndarray]) -> "LazyArrays":
        return LazyArrays(self._readers | LazyArrays.of(other)._readers)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)
