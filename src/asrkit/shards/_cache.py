"""Keeping the cache of shards within bounds, without taking what a process or an unfinished run needs."""

import fcntl
import hashlib
import os
import shutil
import time
import weakref
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from asrkit._cache import default_cache_dir
from asrkit._console import log
from asrkit.errors import ConfigError, DataError
from asrkit.shards._format import MANIFEST, is_prepared, read_manifest

# Its time is that of the last use, and readers lock it. A folder without it is never removed: it is
# the user's own, or a release wrote it whose runs pin nothing.
_USED = ".asrkit-used"
_PIN = ".asrkit-pin-"
_DEFAULT_GB = 50.0
_VERSIONS_KEPT = 2
_DAY = 86400
_RECENT_DAYS, _ABANDONED_DAYS = 1, 30

Folder = str | os.PathLike[str]


def shard_cache(cache_dir: Folder | None) -> Path:
    return Path(cache_dir or default_cache_dir(), "shards").expanduser().absolute()


class InUse:
    """Keeps a folder of the cache from being removed for as long as this object lives.

    Args:
        new: Start such a folder.
    """

    def __init__(self, folder: Path, *, new: bool = False) -> None:
        mark = folder / _USED
        if new:
            folder.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(mark, os.O_RDONLY | (os.O_CREAT if new else 0), 0o666)
        except (FileNotFoundError, NotADirectoryError):
            return
        weakref.finalize(self, os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.access(mark, os.W_OK):
            os.utime(descriptor)


def pin_shards(run_dir: Folder, folders: Iterable[Folder]) -> None:
    """Keep these folders in the cache until `unpin_shards`, or for a month once `run_dir` is gone."""
    for folder in map(Path, folders):
        if os.access(folder / _USED, os.W_OK):  # Or we could not remove it either.
            _pin(folder, run_dir).write_bytes(os.fsencode(os.path.realpath(run_dir)))


def unpin_shards(run_dir: Folder, folders: Iterable[Folder]) -> None:
    for folder in map(Path, folders):
        if (pin := _pin(folder, run_dir)).exists():
            pin.unlink(missing_ok=True)


def _pin(folder: Path, run_dir: Folder) -> Path:
    return folder / (_PIN + hashlib.sha256(os.fsencode(os.path.realpath(run_dir))).hexdigest()[:16])


def find_shards(content_hash: str, cache_dir: Folder | None = None) -> Path | None:
    """The folder in the cache whose content hash starts like this, whatever has become of its corpus."""
    for folder in sorted(shard_cache(cache_dir).glob("*")):
        if _stated(folder).get("content_hash", "").startswith(content_hash):
            return folder
    return None


def trim_cache(cache: Path) -> None:
    """Remove a corpus's older versions, abandoned work and, past the cache's size, the longest unused."""
    folders: list[tuple[float, int, Path]] = []
    for mark in cache.glob(f"*/{_USED}"):
        with suppress(FileNotFoundError):  # Another process is writing or removing it.
            size = sum(file.stat().st_size for file in mark.parent.rglob("*"))
            folders.append(((time.time() - mark.stat().st_mtime) / _DAY, size, mark.parent))
    room, versions = _most_bytes(), Counter[tuple[object, object]]()
    for days, size, folder in sorted(folders):
        stated = _stated(folder)
        versions[corpus := (stated.get("source"), stated.get("sample_rate"))] += 1
        is_stale = versions[corpus] > _VERSIONS_KEPT if stated else days > _ABANDONED_DAYS
        if (is_stale or (size > room and days > _RECENT_DAYS)) and _remove(folder):
            log.info("Removed unused shards from the cache: %s (%s MB)", folder, f"{size / 1e6:,.0f}")
        else:
            room -= size


def _most_bytes() -> float:
    stated = os.environ.get("ASRKIT_CACHE_GB") or _DEFAULT_GB
    try:
        return float(stated) * 1e9
    except ValueError:
        raise ConfigError(f"ASRKIT_CACHE_GB is {stated!r}. Give a number, such as 200.") from None


def _stated(folder: Path) -> dict[str, str]:
    """A folder's manifest; empty if it is unfinished, damaged, another user's or a later release's."""
    try:
        return read_manifest(folder) if is_prepared(folder) else {}
    except (DataError, FileNotFoundError, PermissionError):
        return {}


def _remove(folder: Path) -> bool:
    try:
        with (folder / _USED).open("r+") as mark:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(map(_is_live, folder.glob(f"{_PIN}*"))):
                return False
            # A kill leaves a folder that is not whole, and that is still known to be ours.
            for entry in sorted(
                folder.iterdir(), key=lambda each: (each.name == _USED, each.name != MANIFEST)
            ):
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        with suppress(OSError):  # The next writer has come.
            folder.rmdir()
    except (BlockingIOError, FileNotFoundError, PermissionError):  # In use, just removed, or another user's.
        return False
    return True


def _is_live(pin: Path) -> bool:
    # A run folder that is not there may have been moved, or lie on a disk that is not mounted.
    return os.path.exists(pin.read_bytes()) or time.time() - pin.stat().st_mtime < _ABANDONED_DAYS * _DAY
