"""What an export says about itself: export.json and the tokenizer's files.

A SavedModel keeps them in a subfolder. A LiteRT file ends in a ZIP archive of them, which runtimes ignore.
An ONNX file has them among its metadata.
"""

import base64
import dataclasses
import io
import json
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from asrkit import __version__
from asrkit._files import check_version, write_json
from asrkit.errors import ModelError
from asrkit.text import Tokenizer, load_tokenizer

SAVEDMODEL, LITERT, ONNX = "savedmodel", "litert", "onnx"
_FILE, _VERSION = "export.json", 1
_SUBFOLDER = Path("assets.extra", "asrkit")
_ARCHIVE = "asrkit.zip"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """The settings of an export. The timing fields mean what they do in `Backend`.

    Attributes:
        weights: "float32" or "int8".
        chunk_samples: What its `stream_step` takes. If it has none, `streaming_obstacle` says why.
        lookahead_samples: As in `Streamer`.
    """

    # An ONNX file's `doc_string`, which lies before the graph and so can be read without loading that.
    OPTIMIZED: ClassVar = "This graph is optimized already. It loads sooner with a runtime's optimizers off."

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
    lookahead_samples: int = 0


def apparent_format(path: Path) -> str | None:
    """Which format `path` is in, whether or not asrkit wrote it."""
    if os.path.isfile(path / "saved_model.pb"):
        return SAVEDMODEL
    if os.path.isfile(path) and os.access(path, os.R_OK):
        with path.open("rb") as file:
            start = file.read(8)
        if start[4:] == b"TFL3":
            return LITERT
        if start[0:3:2] == b"\x08\x12":  # The tags of its first two fields: the IR version and the producer.
            return ONNX
    return None


def is_optimized(path: Path) -> bool:
    with path.open("rb") as file:
        return Manifest.OPTIMIZED.encode() in file.read(256)


def stream_file(path: Path) -> Path:
    """Where the ONNX export at `path` keeps a stream's step."""
    return path.with_name(f"{path.stem}.stream{path.suffix}")


def _has_manifest(path: Path) -> bool:
    if path.is_dir():
        return (path / _SUBFOLDER / _FILE).is_file()
    try:
        with zipfile.ZipFile(path) as archive:
            return _FILE in archive.namelist()
    except zipfile.BadZipFile:
        return False


def write_manifest(path: Path, manifest: Manifest, tokenizer: Tokenizer) -> None:
    """Add the files to a SavedModel's folder or to a LiteRT file."""
    if path.is_dir():
        _write_files(path / _SUBFOLDER, manifest, tokenizer)
    else:
        _append_archive(path, manifest, tokenizer)


def as_metadata(manifest: Manifest, tokenizer: Tokenizer) -> dict[str, str]:
    """The entries for an ONNX file, which must be text."""
    archive = io.BytesIO()
    _append_archive(archive, manifest, tokenizer)
    return {_FILE: json.dumps(_settings(manifest)), _ARCHIVE: base64.b64encode(archive.getvalue()).decode()}


def read_manifest(path: Path) -> tuple[Manifest, Tokenizer]:
    """Of a SavedModel or a LiteRT file."""
    if not _has_manifest(path):
        raise _not_whole(path)
    with _reading(path):
        return _read_files(path / _SUBFOLDER, path) if path.is_dir() else _read_archive(path, path)


def from_metadata(path: Path, metadata: Mapping[str, str]) -> tuple[Manifest, Tokenizer]:
    """What `as_metadata` put into the ONNX file at `path`."""
    if _ARCHIVE not in metadata:
        raise _not_whole(path)
    with _reading(path):
        return _read_archive(io.BytesIO(base64.b64decode(metadata[_ARCHIVE])), path)


def _settings(manifest: Manifest) -> dict[str, object]:
    return {"version": _VERSION, "asrkit": __version__, "export": dataclasses.asdict(manifest)}


def _write_files(folder: Path, manifest: Manifest, tokenizer: Tokenizer) -> None:
    tokenizer.save(folder)
    write_json(folder / _FILE, _settings(manifest))


def _append_archive(target: Path | io.BytesIO, manifest: Manifest, tokenizer: Tokenizer) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        zipfile.ZipFile(target, "a", zipfile.ZIP_DEFLATED) as archive,
    ):
        _write_files(Path(folder), manifest, tokenizer)
        for file in sorted(Path(folder).iterdir()):
            archive.write(file, file.name)


def _read_files(folder: Path, export: Path) -> tuple[Manifest, Tokenizer]:
    stored = json.loads((folder / _FILE).read_bytes())
    check_version(export, stored["version"], _VERSION, ModelError)
    return Manifest(**stored["export"]), load_tokenizer(folder)


def _read_archive(source: Path | io.BytesIO, export: Path) -> tuple[Manifest, Tokenizer]:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(source) as archive:
        archive.extractall(folder)
        return _read_files(Path(folder), export)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile, zlib.error) as error:
        raise unreadable(path, error) from error


def _not_whole(path: Path) -> ModelError:
    return ModelError(
        f"{path} holds no {_FILE}, so it is not a whole export of asrkit's. "
        "Copy it again, or make one with `asrkit export`."
    )


def unreadable(path: Path, error: Exception) -> ModelError:
    cause = str(error).strip().partition("\n")[0]
    return ModelError(f"The export {path} cannot be read ({type(error).__name__}: {cause}). Copy it again.")
