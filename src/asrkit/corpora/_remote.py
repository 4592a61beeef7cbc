"""Files and folders behind a URL, through fsspec."""

import functools
import hashlib
import os
import posixpath
import re
import urllib.parse
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock

from asrkit._console import note_progress
from asrkit._extras import install_hint
from asrkit.errors import CorpusError

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
# What the file systems call the facts that change with a file's content.
_STAMPS = "ETag", "etag", "blob_id", "Last-Modified", "LastModified", "last_modified", "mtime", "created"
_THIS_PROCESS = uuid.uuid4().hex
_BLOCK_BYTES = 1 << 20


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


@dataclass(frozen=True, repr=False)
class RemotePath:
    """What readers use of `Path`, for a URL. Opening it opens a copy in `cache`, downloaded on first use."""

    url: str
    cache: Path = field(compare=False)

    def __str__(self) -> str:
        return self.url

    def __repr__(self) -> str:
        """It changes with the file, as the fingerprint of a corpus must."""
        return f"RemotePath({self.url!r}, {self._version})"

    def __truediv__(self, name: str) -> "RemotePath":
        protocol, _, path = self._address.partition("://")
        joined = posixpath.normpath(f"{path}/{urllib.parse.quote(name) if self._is_web else name}")
        return RemotePath(f"{protocol}://{joined}", self.cache)

    @property
    def name(self) -> str:
        name = self._address.rpartition("/")[2]
        return urllib.parse.unquote(name) if self._is_web else name

    @property
    def parent(self) -> "RemotePath":
        protocol, _, path = self._address.partition("://")
        return RemotePath(f"{protocol}://{path.rpartition('/')[0] or path}", self.cache)

    def exists(self) -> bool:
        return bool(self._info)

    def is_dir(self) -> bool:
        # A web server shows a folder as a page of links.
        return self._info.get("type") == "directory" or self._info.get("mimetype") == "text/html"

    def list_names(self) -> tuple[list[str], list[str]]:
        """The names of the folders and of the files in this folder."""
        with self._file_system() as (system, path):
            entries = system.ls(path, detail=True)
        folders: set[str] = set()
        files: set[str] = set()
        for entry in entries:
            child = RemotePath(system.unstrip_protocol(entry["name"]), self.cache)
            if posixpath.dirname(entry["name"].rstrip("/")) == path.rstrip("/") and "?" not in child.url:
                (folders if entry["type"] == "directory" else files).add(child.name)
        return sorted(folders), sorted(files)

    def matches(self) -> list["RemotePath"]:
        """The files that this path picks as a pattern."""
        if not re.search(r"[*?\[]", self._address):
            return []
        with self._file_system() as (system, path):
            # Some file systems leave the host out of the paths that they return.
            prefix = self.url.removesuffix(path.lstrip("/")) if self.url.endswith(path.lstrip("/")) else ""
            return [RemotePath(prefix + name.lstrip("/"), self.cache) for name in sorted(system.glob(path))]

    def __fspath__(self) -> str:
        if not self.exists():
            raise CorpusError(f"{self}: no such file, or no permission to read it.")
        folder = self.cache / _digest(self.url)
        is_stamped = any(name in self._info for name in _STAMPS)
        copy = folder / _digest(self._version if is_stamped else self._version + _THIS_PROCESS)
        if not copy.exists():
            try:
                folder.mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(folder / ".lock"):  # Threads and workers ask at once.
                    if not copy.exists():
                        self._download(copy)
            except OSError as error:
                raise CorpusError(f"{folder}: cannot keep a copy of {self}: {error.strerror}.") from error
        return os.fspath(copy)

    def _download(self, copy: Path) -> None:
        for outdated in copy.parent.glob("[!.]*"):
            outdated.unlink()
        partial = copy.with_name(".partial")
        with partial.open("wb") as file:
            for block in self._blocks():
                file.write(block)
                note_progress()
        size = partial.stat().st_size
        if self._info.get("size") not in (None, size):
            raise CorpusError(f"{self}: gave {size:,} bytes instead of {self._info['size']:,}. Run again.")
        partial.replace(copy)

    def _blocks(self) -> Iterator[bytes]:
        options = {"block_size": 0} if self._is_web else {}  # One request: not every server takes ranges.
        with self._file_system() as (system, path), system.open(path, "rb", **options) as file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    @property
    def _is_web(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def _address(self) -> str:
        """The URL without its query."""
        return (self.url.partition("?")[0] if self._is_web else self.url).rstrip("/")

    @property
    def _version(self) -> str:
        return str([str(self._info[name]) for name in ("size", *_STAMPS) if name in self._info])

    @functools.cached_property
    def _info(self) -> dict[str, Any]:
        """Empty if there is no such file."""
        with self._file_system() as (system, path):
            try:
                return system.info(path)
            except FileNotFoundError as error:
                # Over HTTP, fsspec says the same of a server that fails or does not answer.
                if (
                    self._is_web
                    and error.__cause__
                    and not 400 <= getattr(error.__cause__, "status", 0) < 500
                ):
                    raise error.__cause__ from None
                return {}

    @contextmanager
    def _file_system(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            yield fsspec.url_to_fs(self.url)
        except ImportError as error:
            fix = f"Run: {install_hint('remote')}" if self._is_web else f"{error}."
            raise CorpusError(f"{self}: needs a package that is not installed. {fix}") from error
        except Exception as error:  # Each file system has exceptions of its own.
            raise CorpusError(f"{self}: cannot be read ({type(error).__name__}: {error}).") from error


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


Location = Path | RemotePath
