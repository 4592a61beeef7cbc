"""The files of a prepared folder. docs/data.md describes the format."""

import json
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from asrkit._files import check_version
from asrkit.audio import Spoiled
from asrkit.errors import DataError

FORMAT, VERSION = "asrkit-shards", 1
MANIFEST, INDEX, STRINGS, PROBLEMS = "shards.json", "index.bin", "strings.bin", "problems.jsonl"
# A folder may lack these three.
LANGUAGES, WARNINGS, VERDICTS = "languages.txt", "warnings.jsonl", "verdicts.bin"
TABLES = INDEX, STRINGS, PROBLEMS, LANGUAGES, WARNINGS, VERDICTS
_MANIFEST_KEYS = "source", "fingerprint", "content_hash", "sample_rate", "sizes", "checksums"
VERDICT_BYTES: dict[Spoiled | None, int] = {None: 0, "text_over_silence": 1, "speech_without_text": 2}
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


class NewerFormatError(DataError):
    """A later asrkit wrote these shards: they are not damaged, and must not be rebuilt."""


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
        check_version(path, manifest["version"], VERSION, NewerFormatError)
        return {key: manifest[key] for key in _MANIFEST_KEYS}
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(path, MANIFEST, f"it cannot be parsed ({error!r})") from error


def damaged(path: Path, name: str, cause: str) -> DataError:
    return DataError(f"{path / name} is damaged: {cause}. Delete {path}, and prepare the corpus again.")
