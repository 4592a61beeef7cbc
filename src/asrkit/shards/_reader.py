"""Reading a prepared folder."""

import copy
import hashlib
import itertools
import json
import mmap
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, overload

import google_crc32c
import numpy as np

from asrkit._console import progress
from asrkit._files import write_text
from asrkit.audio import AudioWarning, spoiled
from asrkit.errors import DataError
from asrkit.shards._cache import InUse
from asrkit.shards._format import (
    INDEX,
    INDEX_ROW,
    LANGUAGES,
    MANIFEST,
    PROBLEMS,
    STRINGS,
    VERDICT_BYTES,
    VERDICTS,
    WARNINGS,
    damaged,
    file_checksum,
    is_prepared,
    read_manifest,
    shard_name,
)
from asrkit.shards._problem import Problem
from asrkit.shards._record import CHECKSUM_BYTES, HEADER_BYTES, PCM, frame, masked

_VERIFIED = ".asrkit-verified"
_ALWAYS_VERIFIED_BYTES = 2 << 30
_VERIFYING_THREADS = 4
_READ_BYTES = 4 << 20


class Shards:
    """A prepared corpus: every readable utterance, in the corpus's order, with no length filter.

    Attributes:
        fingerprint: Of the source files and the sample rate. It names the folder in the cache.
        content_hash: Of ids, texts and samples only, so it survives moving or touching the corpus.
        ids, texts, speakers, languages: A string per utterance, which is "" if it is not known.
        samples: `[N]`, each utterance's length at `sample_rate`.
        gains: `[N]`, the value of one step of each utterance's 16-bit samples.
        audio_hashes: `[N]`, of those samples.
        warnings: By the utterance's index, what the audio loader warned of.
        problems: The entries that could not be read.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._in_use = InUse(self.path)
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
        self.gains: np.ndarray = self._index["gain"]
        self.audio_hashes: np.ndarray = self._index["audio_hash"]
        strings, bounds = _map(self.path / STRINGS), self._index["strings"]
        self.ids: Sequence[str] = _Strings(strings, bounds[:, 0:2])
        self.texts: Sequence[str] = _Strings(strings, bounds[:, 1:3])
        self.speakers: Sequence[str] = _Strings(strings, bounds[:, 2:4])
        with (self.path / PROBLEMS).open(encoding="utf-8") as lines:
            self.problems = [Problem(**row) for row in map(json.loads, lines)]
        languages, warnings, verdicts = (
            _map(self.path / name) if name in manifest["sizes"] else b""
            for name in (LANGUAGES, WARNINGS, VERDICTS)
        )
        self._verdicts = np.frombuffer(verdicts, np.uint8) if verdicts else None
        self.languages: Sequence[str] = _lines(languages) if languages else [""] * len(self)
        self.warnings: dict[int, list[AudioWarning]] = {}
        for row in map(json.loads, warnings[:].splitlines()):
            self.warnings.setdefault(row["index"], []).append(AudioWarning(row["kind"], row["message"]))

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return f"Shards({str(self.path)!r})"

    @property
    def seconds(self) -> float:
        return int(self.samples.sum()) / self.sample_rate

    def subset(self, rows: np.ndarray, *, with_problems: bool = True) -> "Shards":
        """Some of the utterances, in the order of `rows`, from the same files."""
        part, kept = copy.copy(self), rows.tolist()
        part._index = self._index[rows]
        part.samples, part.gains = part._index["samples"], part._index["gain"]
        part.audio_hashes = part._index["audio_hash"]
        part._verdicts = None if self._verdicts is None else self._verdicts[rows]
        part.ids, part.texts = _Rows(self.ids, kept), _Rows(self.texts, kept)
        part.speakers, part.languages = _Rows(self.speakers, kept), _Rows(self.languages, kept)
        part.warnings = {new: self.warnings[old] for new, old in enumerate(kept) if old in self.warnings}
        part.problems = self.problems if with_problems else []
        part.content_hash = hashlib.sha256(json.dumps([self.content_hash, kept]).encode()).hexdigest()
        return part

    def verdicts(self) -> np.ndarray:
        """`[N]`: 0 if sound, 1 for text over silence, 2 for speech with no text. Read if not stored."""
        if self._verdicts is None:
            self._verdicts = np.zeros(len(self), np.uint8)
            with progress("Checking the audio", len(self)) as advance:
                for index, text in enumerate(self.texts):
                    self._verdicts[index] = VERDICT_BYTES[spoiled(self.audio(index), self.sample_rate, text)]
                    advance(1)
        return self._verdicts

    def file(self, index: int) -> Path:
        """The TFRecord file that holds an utterance."""
        return self.path / shard_name(self._index[index]["shard"])

    def audio(self, index: int) -> np.ndarray:
        """One utterance's samples, `[S]` float32, checked against the record's checksum. Thread-safe."""
        row, example = self._index[index], b"".join(self._example(index))
        start = len(example) - row["samples"] * PCM.itemsize
        return np.frombuffer(example, PCM, offset=start) * row["gain"]

    def excerpt(self, index: int, start: int, count: int) -> np.ndarray:
        """`count` samples from `start` on, unchecked: the checksum would need all of a long recording."""
        row = self._index[index]
        first = row["size"] - CHECKSUM_BYTES - (row["samples"] - start) * PCM.itemsize
        return np.frombuffer(self._read(row, first, count * PCM.itemsize), PCM) * row["gain"]

    def verify(self) -> None:
        """Check every byte of the shards against its checksum. Raises DataError at the first fault.

        A folder of over 2 GiB is read once a day at most, unless one of its files changes.
        """
        sizes, stamp = self._index["size"], self.path / _VERIFIED
        remembers = sizes.sum() > _ALWAYS_VERIFIED_BYTES and os.access(self.path, os.W_OK)
        state = self._state() if remembers else ""
        if remembers and stamp.is_file() and stamp.read_text() == state:
            return

        def check(indices: np.ndarray) -> int:
            return sum(len(part) for index in indices.tolist() for part in self._example(index))

        by_file = np.split(np.arange(len(self)), np.flatnonzero(np.diff(self._index["shard"])) + 1)
        with (
            progress("Checking the shards", int(sizes.sum())) as advance,
            ThreadPoolExecutor(_VERIFYING_THREADS) as pool,
        ):
            for size in pool.map(check, by_file):
                advance(size)
        if remembers:
            write_text(stamp, state)

    def _state(self) -> str:
        changed = [path.stat().st_ctime_ns for path in sorted(self.path.glob("shard-*"))]
        return json.dumps([time.strftime("%Y-%m-%d"), changed])

    def _example(self, index: int) -> Iterator[bytes]:
        """An example in parts, since it may be hours long. Its checksum is compared at the end."""
        row, crc, header, footer = self._index[index], 0, b"", b""
        size = int(row["size"])
        # The last part takes what is left over, so that it holds the whole footer.
        starts = [number * _READ_BYTES for number in range(max(size // _READ_BYTES, 1))]
        for start, end in itertools.pairwise([*starts, size]):
            part = self._read(row, start, end - start)
            first, last = HEADER_BYTES * (start == 0), len(part) - CHECKSUM_BYTES * (end == size)
            header, part, footer = header or part[:first], part[first:last], part[last:]
            crc = google_crc32c.extend(crc, part)
            yield part
        crc = masked(crc)
        if crc != row["checksum"] or (header, footer) != frame(size - HEADER_BYTES - CHECKSUM_BYTES, crc):
            cause = f"utterance {self.ids[index]!r} fails its checksum"
            raise damaged(self.path, shard_name(row["shard"]), cause)

    def _read(self, row: np.void, start: int, size: int) -> bytes:
        name = shard_name(row["shard"])
        try:
            with open(os.path.join(self.path, name), "rb") as file:
                file.seek(row["offset"] + start)
                content = file.read(size)
        except FileNotFoundError as error:
            raise DataError(
                f"{self.path / name} was deleted or moved while it was in use. Run again: "
                f"shards in the cache are made anew; for others, prepare {self.source} first."
            ) from error
        except OSError as error:
            raise DataError(
                f"{self.path / name} cannot be read: {error.strerror}. Fix that, and run again."
            ) from error
        if len(content) < size:
            raise damaged(self.path, name, "it is cut short")
        return content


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


class _Rows(Sequence[str]):
    """Some entries of another sequence."""

    def __init__(self, strings: Sequence[str], rows: list[int]) -> None:
        self._strings, self._rows = strings, rows

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._strings[row] for row in self._rows[index]]
        return self._strings[self._rows[index]]


def _lines(content: mmap.mmap | bytes) -> _Strings:
    ends = np.flatnonzero(np.frombuffer(content, np.uint8) == ord("\n"))
    return _Strings(content, np.column_stack([np.append(0, ends[:-1] + 1), ends]))


def _check_files(path: Path, manifest: dict[str, Any]) -> None:
    for name, size in manifest["sizes"].items():
        file = path / name
        if not file.is_file():
            raise damaged(path, name, "it is missing")
        if file.stat().st_size != size:
            raise damaged(path, name, f"it has {file.stat().st_size:,} bytes instead of {size:,}")
        if name in manifest["checksums"] and file_checksum(file) != manifest["checksums"][name]:
            raise damaged(path, name, "it fails its checksum")


def _map(path: Path) -> mmap.mmap | bytes:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
