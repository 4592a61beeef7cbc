"""Parsed ARPA files, kept as plain arrays in the user's cache folder under a hash of their content."""

import hashlib
import os
import zipfile
from pathlib import Path

import numpy as np

from asrkit._cache import default_cache_dir
from asrkit._console import log
from asrkit._files import atomic_file
from asrkit.text._arpa import NGramTable, read_arpa, refuse_other_formats

VERSION = 1
_SMALLEST_BYTES = 1 << 20  # A smaller file is parsed in a moment.


def read_arpa_cached(path: str) -> NGramTable:
    refuse_other_formats(path)
    if not (os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) >= _SMALLEST_BYTES):
        return read_arpa(path)
    cache = _cache_file(path)
    if os.path.isfile(cache):
        try:
            return _load(cache)
        except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile) as error:
            log.warning("%s cannot be read (%s), so it is made again from %s.", cache, error, path)
    table = read_arpa(path)
    if _cache_file(path) == cache:  # Or the file was replaced meanwhile.
        try:
            _save(cache, table)
        except OSError as error:
            log.warning(
                "%s cannot be written (%s), so %s will be parsed again. Set ASRKIT_CACHE to another folder.",
                cache,
                error.strerror,
                path,
            )
    return table


def _cache_file(path: str) -> Path:
    with open(path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(str(hash((0, 1, 2))).encode())  # The keys are this Python's hashes of tuples.
    return default_cache_dir() / "language-models" / f"{digest.hexdigest()[:32]}.v{VERSION}.npz"


def _save(cache: Path, table: NGramTable) -> None:
    cache.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(cache) as partial, partial.open("wb") as file:
        np.savez(
            file,
            order=table.order,
            words=np.frombuffer("\n".join(table.unigrams).encode(), np.uint8),
            unigrams=np.array(list(table.unigrams.values())),
            keys=table.keys,
            weights=table.weights,
        )


def _load(cache: Path) -> NGramTable:
    with np.load(cache, allow_pickle=False) as arrays:  # Each array is checked against its CRC.
        words = arrays["words"].tobytes().decode().split("\n")
        unigrams = dict(zip(words, arrays["unigrams"].tolist(), strict=True))
        return NGramTable(int(arrays["order"]), unigrams, arrays["keys"], arrays["weights"])
