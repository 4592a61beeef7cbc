"""What an export says about itself: export.json and the tokenizer's files.

A SavedModel keeps them in a subfolder. A LiteRT file ends in a ZIP archive of them, which runtimes ignore.
"""

import dataclasses
import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path

from asrkit import __version__
from asrkit._files import write_json
from asrkit.errors import ModelError
from asrkit.text import Tokenizer, load_tokenizer

SAVEDMODEL, LITERT = "savedmodel", "litert"
_FILE, _VERSION = "export.json", 1
_SUBFOLDER = Path("assets.extra", "asrkit")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """The settings of an export. The timing fields mean what they do in `Backend`.

    Attributes:
        weights: "float32" or "int8".
        chunk_samples: What its `stream_step` takes. If it has none, `streaming_obstacle` says why.
    """

    format: str
    weights: str
    head: str
    language: str | None
    task: str | None
    sample_rate: int
    frame_seconds: float
    max_samples: int | None
    longest_seconds: float | None
    has_word_times: bool
    chunk_samples: int | None
    streaming_obstacle: str | None


def apparent_format(path: Path) -> str | None:
    """Which format `path` is in, whether or not asrkit wrote it."""
    if os.path.isfile(path / "saved_model.pb"):
        return SAVEDMODEL
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with path.open("rb") as file:
            return LITERT if file.read(8)[4:] == b"TFL3" else None
    return None


def has_manifest(path: Path) -> bool:
    if path.is_dir():
        return (path / _SUBFOLDER / _FILE).is_file()
    try:
        with zipfile.ZipFile(path) as archive:
            return _FILE in archive.namelist()
    except zipfile.BadZipFile:
        return False


def write_manifest(path: Path, manifest: Manifest, tokenizer: Tokenizer) -> None:
    """Add the files to a SavedModel's folder or to a LiteRT file."""

    def fill(folder: Path) -> None:
        tokenizer.save(folder)
        settings = dataclasses.asdict(manifest)
        write_json(folder / _FILE, {"version": _VERSION, "asrkit": __version__, "export": settings})

    if path.is_dir():
        fill(path / _SUBFOLDER)
        return
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        fill(Path(folder))
        for file in sorted(Path(folder).iterdir()):
            archive.write(file, file.name)


def read_manifest(path: Path) -> tuple[Manifest, Tokenizer]:
    def read(folder: Path) -> tuple[Manifest, Tokenizer]:
        stored = json.loads((folder / _FILE).read_bytes())
        if stored["version"] > _VERSION:
            raise ModelError(
                f"{path} has format version {stored['version']}, and this asrkit reads up to {_VERSION}. "
                "Upgrade asrkit."
            )
        return Manifest(**stored["export"]), load_tokenizer(folder)

    if not has_manifest(path):
        raise ModelError(
            f"{path} holds no {_FILE}, so it is not a whole export of asrkit's. "
            "Copy it again, or make one with `asrkit export`."
        )
    try:
        if path.is_dir():
            return read(path / _SUBFOLDER)
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
            return read(Path(folder))
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: Exception) -> ModelError:
    cause = str(error).strip().partition("\n")[0]
    return ModelError(f"The export {path} cannot be read ({type(error).__name__}: {cause}). Copy it again.")
