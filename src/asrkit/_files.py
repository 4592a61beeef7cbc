"""Writes that appear whole or not at all, and the check of a stored format's version."""

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from asrkit.errors import AsrkitError


def check_version(place: object, found: int, known: int, error: type[AsrkitError]) -> None:
    """Refuse what a later asrkit wrote: it is not damaged, and must not be read or rebuilt as if it were."""
    if found > known:
        raise error(
            f"{place} has format version {found}, and this asrkit reads up to {known}. Upgrade asrkit."
        )


def sync(path: Path) -> None:
    """Flush a file or a folder's entries to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a path to write, which takes the place of `path` if the block ends without an error."""
    partial = path.parent / f".{path.name}.{secrets.token_hex(4)}.partial"  # Threads and hosts may race.
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace a UTF-8 file in one step."""
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def _previous(path: Path) -> Path:
    return path.with_name(f".{path.name}.previous")


def surviving_folder(path: Path) -> Path:
    """`path`, or its last content if a kill fell between the two renames of `atomic_folder`."""
    return _previous(path) if not path.exists() and _previous(path).exists() else path


@contextmanager
def atomic_folder(path: Path, *, keep_others: bool = False) -> Iterator[Path]:
    """Yield an empty folder that takes the place of `path` if the block ends without an error.

    Args:
        keep_others: Carry over whatever `path` holds under names that the block does not write.
    """
    partial, previous = path.with_name(f".{path.name}.partial"), _previous(path)
    if partial.exists():
        shutil.rmtree(partial)
    partial.mkdir(parents=True)
    try:
        yield partial
        for entry in [*partial.rglob("*"), partial]:
            sync(entry)
        if keep_others and (old := surviving_folder(path)).exists():
            written = os.listdir(partial)
            shutil.copytree(
                old,
                partial,
                symlinks=True,
                ignore=lambda folder, _: written if Path(folder) == old else [],
                dirs_exist_ok=True,
            )
        if path.exists():
            if previous.exists():
                shutil.rmtree(previous)
            path.rename(previous)
        partial.rename(path)
        sync(path.parent)
        if previous.exists():
            shutil.rmtree(previous)
    finally:
        if partial.exists():
            shutil.rmtree(partial)
