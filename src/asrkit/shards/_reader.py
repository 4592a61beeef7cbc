"""Reading a prepared folder. docs/data.md describes the format."""

import json
import mmap
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, overload

import google_crc32c
import numpy as np

from asrkit.errors import DataError
from asrkit.shards._framing import CHECKSUM_BYTES, HEADER_BYTES, checksum
from asrkit.shards._problem import Problem

FORMAT, VERSION = "asrkit-shards", 1
MANIFEST, INDEX, STRINGS, PROBLEMS = "shards.json", "index.bin", "strings.bin", "problems.jsonl"
UNFINISHED = ".asrkit-unfinished"
PCM = np.dtype("<i2")
_MANIFEST_KEYS = "source", "fingerprint", "content_hash", "sample_rate", "sizes", "checksums"
INDEX_ROW = np.dtype(
    [
        ("shard", "<u4"),
        ("checksum", "<u4"),
        ("offset", "<i8"),
        ("size", "<i8"),
        ("samples", "<i8"),
        ("gain", "<f4"),
        ("audio_hash", "<u8"),
        ("strings", "<i8", 4),  # Where the id, the text and the speaker start, and where the speaker ends.
    ]
)


def shard_name(number: int) -> str:
    return f"shard-{number:05d}.tfrecord"


def file_checksum(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = google_crc32c.extend(crc, block)
    return crc


def is_prepared(path: Path) -> bool:
    """Whether `path` holds our manifest, whatever state the rest is in."""
    manifest = path / MANIFEST
    return manifest.is_file() and FORMAT.encode() in manifest.read_bytes()


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["version"] > VERSION:
            raise NewerFormatError(
                f"{path}: these shards have format version {manifest['version']}, and this asrkit "
                f"reads up to {VERSION}. Upgrade asrkit, or prepare the corpus into another folder."
            )
        return {key: manifest[key] for key in _MANIFEST_KEYS}
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path, MANIFEST, f"it cannot be parsed ({error!r})") from error


class Shards:
    """A prepared corpus: every readable utterance, in the corpus's order, with no length filter.

    Attributes:
        fingerprint: Of the source files and the sample rate. It names the folder in the cache.
        content_hash: Of ids, texts and samples only, so it survives moving or touching the corpus.
        ids, texts, speakers: A string per utterance; an unknown speaker is "".
        samples: `[N]`, each utterance's length at `sample_rate`.
        problems: The entries that could not be read.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if not is_prepared(self.path):
            raise DataError(f"{self.path}: has no {MANIFEST} of asrkit's. Make one with `asrkit prepare`.")
        manifest = read_manifest(self.path)
        _check_files(self.path, manifest)
        self.source: str = manifest["source"]
        self.fingerprint: str = manifest["fingerprint"]
        self.content_hash: str = manifest["content_hash"]
        self.sample_rate: int = manifest["sample_rate"]
        self._index = np.frombuffer(_map(self.path / INDEX), INDEX_ROW)
        self.samples: np.ndarray = self._index["samples"]
        strings, bounds = _map(self.path / STRINGS), self._index["strings"]
        self.ids: Sequence[str] = _Strings(strings, bounds[:, 0:2])
        self.texts: Sequence[str] = _Strings(strings, bounds[:, 1:3])
        self.speakers: Sequence[str] = _Strings(strings, bounds[:, 2:4])
        with (self.path / PROBLEMS).open(encoding="utf-8") as lines:
            self.problems = [Problem(**row) for row in map(json.loads, lines)]

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return f"Shards({str(self.path)!r})"

    @property
    def seconds(self) -> float:
        return int(self.samples.sum()) / self.sample_rate

    def file(self, index: int) -> Path:
        """The TFRecord file that holds an utterance."""
        return self.path / shard_name(self._index[index]["shard"])

    def audio(self, index: int) -> np.ndarray:
        """One utterance's samples, `[S]` float32, checked against the record's checksum. Thread-safe."""
        row = self._index[index]
        example = self._read(row, HEADER_BYTES, row["size"] - HEADER_BYTES - CHECKSUM_BYTES)
        if checksum(example) != row["checksum"]:
            raise _damaged(
                self.path, shard_name(row["shard"]), f"utterance {self.ids[index]!r} fails its checksum"
            )
        start = len(example) - row["samples"] * PCM.itemsize
        return np.frombuffer(example, PCM, offset=start) * row["gain"]

    def _excerpt(self, index: int, start: int, count: int) -> np.ndarray:
        """`count` samples from `start` on, unchecked: the checksum would need all of a long recording."""
        row = self._index[index]
        first = row["size"] - CHECKSUM_BYTES - (row["samples"] - start) * PCM.itemsize
        return np.frombuffer(self._read(row, first, count * PCM.itemsize), PCM) * row["gain"]

    def _read(self, row: np.void, start: int, size: int) -> bytes:
        name = shard_name(row["shard"])
        try:
            with open(os.path.join(self.path, name), "rb") as file:
                file.seek(row["offset"] + start)
                content = file.read(size)
        except OSError as error:
            raise _damaged(self.path, name, f"it cannot be read ({error.strerror})") from error
        if len(content) < size:
            raise _damaged(self.path, name, "it is cut short")
        return content


class NewerFormatError(DataError):
    """A later asrkit wrote these shards: they are not damaged, and must not be rebuilt."""


def overlap(train: Sequence[Shards], dev: Sequence[Shards]) -> list[str]:
    """The ids of the `dev` utterances whose samples are also in `train`, under whatever id."""
    heard = np.concatenate([np.zeros(0, np.uint64), *(shards._index["audio_hash"] for shards in train)])
    return [
        shards.ids[index]
        for shards in dev
        for index in np.flatnonzero(
            np.isin(shards._index["audio_hash"], heard) & (shards.samples > 0)
        ).tolist()
    ]


class _Strings(Sequence[str]):
    """Strings that stay on the disk until they are asked for."""

    def __init__(self, content: mmap.mmap | bytes, bounds: np.ndarray) -> None:
        self._content, self._bounds = content, bounds

    def __len__(self) -> int:
        return len(self._bounds)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._content[start:end].decode() for start, end in self._bounds[index].tolist()]
        start, end = self._bounds[index].tolist()
        return self._content[start:end].decode()

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), 4096):
            yield from self[start : start + 4096]


def _check_files(path: Path, manifest: dict[str, Any]) -> None:
    for name, size in manifest["sizes"].items():
        file = path / name
        if not file.is_file():
            raise _damaged(path, name, "it is missing")
        if file.stat().st_size != size:
            raise _damaged(path, name, f"it has {file.stat().st_size:,} bytes instead of {size:,}")
        if name in manifest["checksums"] and file_checksum(file) != manifest["checksums"][name]:
            raise _damaged(path, name, "it fails its checksum")


def _damaged(path: Path, name: str, cause: str) -> DataError:
    return DataError(f"{path / name} is damaged: {cause}. Delete {path}, and prepare the corpus again.")


def _map(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
