"""LibriSpeech by name: a local copy, or a verified download from OpenSLR."""

import difflib
import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.error
import urllib.request
from pathlib import Path, PurePosixPath

from filelock import FileLock

from asrkit._console import log, progress
from asrkit._files import atomic_folder
from asrkit.errors import CorpusError

# Name: OpenSLR's resource number, and the checksum in that resource's md5sum.txt.
SUBSETS = {
    "dev-clean": (12, "42e2234ba48799c1f50f24a7926300a1"),
    "dev-other": (12, "c8d0bcc9cca99d4f8b62fcc847357931"),
    "test-clean": (12, "32fa31d27d2e1cad72775fee3f4849a9"),
    "test-other": (12, "fb5a50374b501bb3bac4815ee91d3135"),
    "train-clean-100": (12, "2a93770f6d5c6c964bc36631d331a522"),
    "train-clean-360": (12, "c0e676e450a7ff2f54aeade5171606fa"),
    "train-other-500": (12, "d1a0fd59409feb2c614ce4d30c387708"),
    "dev-clean-2": (31, "6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-5": (31, "5df7d4e78065366204ca6845bb08f490"),
}
_SITE = "https://www.openslr.org"
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 20


def find_librispeech(name: str, cache: Path) -> Path:
    """The folder of a subset, downloaded first if there is no copy."""
    if name not in SUBSETS:
        nearest = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, SUBSETS, 1))
        raise CorpusError(f"librispeech:{name}: no such subset.{nearest} There are {', '.join(SUBSETS)}.")
    roots = [cache]
    if os.environ.get("ASRKIT_CORPORA"):
        roots.insert(0, Path(os.environ["ASRKIT_CORPORA"]))
    folders = [root.expanduser().absolute() / "LibriSpeech" / name for root in roots]
    for folder in folders:
        if _is_filled(folder):
            return folder

    folder = next(filter(_can_create, folders), folders[0])
    resource, checksum = SUBSETS[name]
    url = f"{(os.environ.get('ASRKIT_OPENSLR_URL') or _SITE).rstrip('/')}/resources/{resource}/{name}.tar.gz"
    archive = folder.with_name(f"{name}.tar.gz")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_name(f".{name}.lock")):  # Every worker of a run asks at once.
            if not _is_filled(folder):
                brought = archive.exists()
                if not brought:
                    log.info("Downloading %s (CC BY 4.0) to %s", url, folder)
                    archive = archive.with_name(f"{archive.name}.partial")
                    _download(url, archive)
                _verify(archive, checksum, keep=brought)
                _extract(archive, folder)
                if not brought:
                    archive.unlink()
    except (OSError, http.client.HTTPException, tarfile.TarError, EOFError) as error:
        raise CorpusError(
            f"librispeech:{name}: could not fetch {url}: {getattr(error, 'reason', None) or error}. "
            f"Run again to continue, put the archive in {folder.parent}, "
            f"or set ASRKIT_CORPORA to a folder with LibriSpeech/{name}."
        ) from error
    return folder


def _is_filled(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _can_create(folder: Path) -> bool:
    return os.access(next(parent for parent in folder.parents if parent.exists()), os.W_OK)


def _download(url: str, partial: Path) -> None:
    """Continue `partial` to its end, reconnecting for as long as each connection gets further."""
    partial.touch()
    while True:
        before = partial.stat().st_size
        try:
            _fetch_rest(url, partial, before)
            return
        except (ConnectionError, TimeoutError, http.client.IncompleteRead) as error:
            if partial.stat().st_size <= before:
                raise
            log.warning("The download broke off (%s); continuing it.", error)


def _fetch_rest(url: str, partial: Path, have: int) -> None:
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # Nothing is left to fetch.
            return
        raise
    with response:
        if response.status != http.HTTPStatus.PARTIAL_CONTENT:
            have = 0
        remaining = response.length or 0
        total = have + remaining
        if (needed := remaining + total) > (free := shutil.disk_usage(partial.parent).free):
            raise CorpusError(
                f"{partial.parent}: downloading and unpacking need {needed / 1e9:.1f} GB, "
                f"but {free / 1e9:.1f} GB are free. "
                "Make room, or set ASRKIT_CORPORA to a folder on another disk."
            )
        with partial.open("ab" if have else "wb") as file, progress("Downloading", total or None) as advance:
            advance(have)
            while chunk := response.read1(_CHUNK_BYTES):
                advance(file.write(chunk))
            if file.tell() < total:
                raise ConnectionError(f"the connection closed after {file.tell():,} of {total:,} bytes")


def _verify(archive: Path, checksum: str, *, keep: bool) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    with archive.open("rb") as file, progress("Verifying", archive.stat().st_size) as advance:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
            advance(len(chunk))
    if digest.hexdigest() != checksum:
        if not keep:
            archive.unlink()
        fix = "Delete it and run again" if keep else "It has been deleted; run again"
        raise CorpusError(
            f"{archive}: its MD5 checksum is {digest.hexdigest()}, not the published {checksum}. {fix}."
        )


def _extract(archive: Path, folder: Path) -> None:
    """Copy out the subset's plain files. Nothing else in the archive touches the disk."""
    with (
        tarfile.open(archive, "r|gz") as members,
        atomic_folder(folder) as partial,
        progress("Unpacking", archive.stat().st_size) as advance,
    ):
        for member in members:
            path = PurePosixPath(member.name)
            if path.is_absolute() or ".." in path.parts or not (member.isfile() or member.isdir()):
                raise CorpusError(
                    f"{archive}: {member.name!r} is not a plain file inside it; nothing was unpacked."
                )
            if path.parts[:2] == ("LibriSpeech", folder.name) and (content := members.extractfile(member)):
                target = partial.joinpath(*path.parts[2:])
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
                advance(member.size)
