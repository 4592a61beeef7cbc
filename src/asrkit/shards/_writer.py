"""Writing a prepared folder, so that a kill at any moment loses at most one shard.

A shard is done once its journal, a line per corpus entry, lies beside it. At the end the journals
become the index.
"""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from asrkit._files import sync, write_json, write_text
from asrkit.audio import AudioWarning, in_blocks, spoiled
from asrkit.shards._format import (
    FORMAT,
    INDEX,
    INDEX_ROW,
    LANGUAGES,
    MANIFEST,
    PROBLEMS,
    STRINGS,
    TABLES,
    VERDICT_BYTES,
    VERDICTS,
    VERSION,
    WARNINGS,
    file_checksum,
    shard_name,
)
from asrkit.shards._problem import Problem, fold
from asrkit.shards._record import encode_record

SHARD_BYTES = 64 << 20
SHARD_ENTRIES = 4096


class Encoded(NamedTuple):
    """A corpus entry, ready to write. An unreadable one has no record, and a `problem` for its facts."""

    facts: dict[str, Any]
    record: np.ndarray = np.zeros(0, np.uint8)

    @classmethod
    def of_problem(cls, problem: Problem) -> Self:
        return cls({"problem": dataclasses.asdict(problem)})

    @classmethod
    def of_utterance(
        cls,
        audio: np.ndarray,
        sample_rate: int,
        *,
        id: str,
        text: str,
        speaker: str,
        language: str,
        warnings: Sequence[AudioWarning],
    ) -> Self:
        strings = {"id": id, "text": text, "speaker": speaker}
        record = encode_record(audio, sample_rate, strings)
        facts = {
            "samples": len(audio),
            "gain": record.gain,
            "checksum": record.checksum,
            "audio_hash": record.audio_hash,
            "verdict": VERDICT_BYTES[spoiled(audio, sample_rate, text)],
            "language": fold(language),
            "warnings": [warning._asdict() for warning in warnings],
        }
        return cls(strings | facts, record.content)


class ShardWriter:
    """Continues whatever an earlier writer of the same entries left in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._work = folder
        self._shards = self.entries_done = 0
        while self._is_done(self._shards):
            self.entries_done += len(self._journal(self._shards))
            self._shards += 1
        for journal in self._work.glob("*.jsonl"):
            if not journal.stem.isdigit() or int(journal.stem) >= self._shards:
                journal.unlink()

    def write(self, entries: Iterator[Encoded]) -> None:
        for first in entries:
            path, journal = self._work / shard_name(self._shards), []
            with path.open("wb") as shard:
                for entry in itertools.chain([first], entries):
                    place = {"offset": shard.tell(), "size": len(entry.record)}
                    journal.append(json.dumps(entry.facts | place) + "\n")
                    shard.writelines(block.data for block in in_blocks(entry.record))
                    if shard.tell() >= SHARD_BYTES or len(journal) >= SHARD_ENTRIES:
                        break
            sync(path)
            write_text(self._journal_path(self._shards), "".join(journal))
            self._shards += 1

    def finish(self, *, source: str, fingerprint: str, sample_rate: int) -> None:
        """Make the folder a prepared one, with nothing else in it."""
        content_hash = self._write_index(sample_rate)
        names = [*TABLES, *map(shard_name, range(self._shards))]
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "source": source,
            "fingerprint": fingerprint,
            "content_hash": content_hash,
            "sample_rate": sample_rate,
            "sizes": {name: (self._work / name).stat().st_size for name in names},
            "checksums": {name: file_checksum(self._work / name) for name in TABLES},
        }
        write_json(self._work / MANIFEST, manifest)
        for file in set(self._work.iterdir()) - {self._work / name for name in (MANIFEST, *names)}:
            file.unlink()

    def _write_index(self, sample_rate: int) -> str:
        """Turn the journals into the index files, one shard at a time, and return the content hash."""
        content = hashlib.sha256(str(sample_rate).encode())
        with (
            (self._work / INDEX).open("wb") as index,
            (self._work / STRINGS).open("wb") as strings,
            (self._work / PROBLEMS).open("w", encoding="utf-8") as problems,
            (self._work / LANGUAGES).open("w", encoding="utf-8") as languages,
            (self._work / WARNINGS).open("w", encoding="utf-8") as warnings,
            (self._work / VERDICTS).open("wb") as verdicts,
        ):
            numbers = itertools.count()
            for shard in range(self._shards):
                rows = []
                for facts in self._journal(shard):
                    if "problem" in facts:
                        print(json.dumps(facts["problem"]), file=problems)
                        continue
                    number = next(numbers)
                    print(facts["language"], file=languages)
                    verdicts.write(bytes([facts["verdict"]]))
                    for warning in facts["warnings"]:
                        print(json.dumps({"index": number, **warning}), file=warnings)
                    bounds = [strings.tell()]
                    for key in "id", "text", "speaker":
                        bounds.append(bounds[-1] + strings.write(facts[key].encode()))
                    row = facts | {"shard": shard, "strings": bounds}
                    rows.append(tuple(row[name] for name in INDEX_ROW.names or ()))
                    content.update(
                        json.dumps([row[k] for k in ("id", "text", "gain", "audio_hash")]).encode()
                    )
                index.write(np.array(rows, INDEX_ROW).tobytes())
        return content.hexdigest()[:32]

    def _journal_path(self, shard: int) -> Path:
        return self._work / f"{shard:05d}.jsonl"

    def _journal(self, shard: int) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self._journal_path(shard).read_bytes().splitlines()]

    def _is_done(self, shard: int) -> bool:
        path = self._work / shard_name(shard)
        if not (path.exists() and self._journal_path(shard).exists()):
            return False
        return path.stat().st_size == sum(facts["size"] for facts in self._journal(shard))
