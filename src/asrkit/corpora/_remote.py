"""Files and folders behind a URL, through fsspec."""

import functools
import hashlib
import os
import posixpath
import re
import threading
import time
import urllib.parse
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import filelock

from asrkit._console import note_progress
from asrkit._extras import install_hint
from asrkit.errors import CorpusError

# fsspec's chains: caches, which pass the path on; the address; and the archive that holds it.
_URL = re.compile(
    r"(?P<caches>(?:[a-z]+cache(?:://)?::)*)(?P<protocol>[A-Za-z][\w+.-]*)://(?P<path>.*?)(?P<archive>::.*)?",
    re.DOTALL,
)
# What the file systems call the facts that change with a file's content.
_STAMPS = (
    "ETag",
    "etag",
    "blob_id",
    "Last-Modified",
    "LastModified",
    "last_modified",
    "mtime",
    "created",
    "CRC",
)
_THIS_PROCESS = uuid.uuid4().hex
_BLOCK_BYTES = 1 << 20
_ABSENT = (401, 403, 404, 410)  # Many stores answer 403 for a file that they lack.
_BUSY = (408, 429, 502, 503, 504)
_WAITS = (0.5, 1, 2, 4, 8)  # Seconds, where the server names none.
_LONGEST_WAIT = 120
_ARCHIVE_LOCK = threading.RLock()

T = TypeVar("T")


def is_url(text: str) -> bool:
    return bool(_URL.fullmatch(text))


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
        name = urllib.parse.quote(name) if self._is_web else name
        return self._at(posixpath.normpath(f"{self._path}/{name}" if self._path else name))

    @property
    def name(self) -> str:
        name = self._path.rpartition("/")[2]
        return urllib.parse.unquote(name) if self._is_web else name

    @property
    def parent(self) -> "RemotePath":
        has_host = not self._parts["archive"] and self._parts["protocol"] != "memory"
        return self._at(self._path.rpartition("/")[0] or (self._path if has_host else ""))

    def exists(self) -> bool:
        return bool(self._info)

    def is_dir(self) -> bool:
        # A web server shows a folder as a page of links.
        return self._info.get("type") == "directory" or self._info.get("mimetype") == "text/html"

    def list_names(self) -> tuple[list[str], list[str]]:
        """The names of the folders and of the files in this folder."""
        path, entries = self._ask(lambda system, path: (path, system.ls(path, detail=True)))
        folders: set[str] = set()
        files: set[str] = set()
        for entry in entries:
            folder, name = posixpath.split(entry["name"].rstrip("/"))
            if folder.strip("/") == path.strip("/") and not (self._is_web and "?" in name):
                name = urllib.parse.unquote(name) if self._is_web else name
                (folders if entry["type"] == "directory" else files).add(name)
        return sorted(folders), sorted(files)

    def matches(self) -> list["RemotePath"]:
        """The files that this path picks as a pattern."""
        if not re.search(r"[*?\[]", self._path):
            return []
        path, names = self._ask(lambda system, path: (path.lstrip("/"), sorted(system.glob(path))))
        if self._is_web:
            return [self._at(name.partition("://")[2]) for name in names]
        # Some file systems leave the host out of the paths that they return.
        prefix = self._path.removesuffix(path) if self._path.endswith(path) else ""
        return [self._at(prefix + name.lstrip("/")) for name in names]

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
        options = {"block_size": 0} if self._is_web else {}  # One request: not every server takes ranges.

        def fetch(system: Any, path: str) -> None:
            with system.open(path, "rb", **options) as source, partial.open("wb") as target:
                while block := source.read(_BLOCK_BYTES):
                    target.write(block)
                    note_progress()

        self._ask(fetch)
        size = partial.stat().st_size
        if self._info.get("size") not in (None, size):
            raise CorpusError(f"{self}: gave {size:,} bytes instead of {self._info['size']:,}. Run again.")
        partial.replace(copy)

    def _at(self, path: str) -> "RemotePath":
        return RemotePath(
            "{caches}{protocol}://{path}{archive}".format_map(self._parts | {"path": path}), self.cache
        )

    @property
    def _parts(self) -> dict[str, str]:
        match = _URL.fullmatch(self.url)
        assert match, self.url
        return match.groupdict("")

    @property
    def _is_web(self) -> bool:
        return self._parts["protocol"] in ("http", "https")

    @property
    def _path(self) -> str:
        """What follows the protocol, without a query."""
        path = self._parts["path"]
        return (path.partition("?")[0] if self._is_web else path).rstrip("/")

    @property
    def _version(self) -> str:
        return str([str(self._info[name]) for name in ("size", *_STAMPS) if name in self._info])

    @functools.cached_property
    def _info(self) -> dict[str, Any]:
        """Empty if there is no such file."""
        if self._parts["archive"] and not self._path:
            return self._ask(lambda system, path: {"type": "directory"})
        return self._ask(_info_or_nothing)

    def _ask(self, question: Callable[[Any, str], T]) -> T:
        """Call `question` with the file system and the path. While the server is busy, wait and ask again."""
        waits = iter(_WAITS)
        while True:
            try:
                with self._file_system() as (system, path):
                    return question(system, path)
            except ImportError as error:
                fix = f"Run: {install_hint('remote')}" if re.search("https?://", self.url) else f"{error}."
                raise CorpusError(f"{self}: needs a package that is not installed. {fix}") from error
            except CorpusError:
                raise
            except Exception as error:  # Each file system has exceptions of its own.
                cause = _true_cause(error)
                if getattr(cause, "status", None) not in _BUSY or (wait := next(waits, None)) is None:
                    raise CorpusError(f"{self}: cannot be read ({type(cause).__name__}: {cause}).") from error
                asked = (getattr(cause, "headers", None) or {}).get("Retry-After", "")
                time.sleep(min(int(asked), _LONGEST_WAIT) if asked.isdecimal() else wait)
                note_progress()

    @contextmanager
    def _file_system(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        if not (archive := self._parts["archive"].removeprefix("::")):
            # The copy in `cache` does the work of a cache in the chain.
            yield fsspec.url_to_fs(self.url.removeprefix(self._parts["caches"]))
            return
        local = os.fspath(RemotePath(archive, self.cache)) if is_url(archive) else archive
        with _ARCHIVE_LOCK:  # Its members share one open file.
            system = _open_archive(self._parts["protocol"], local, os.stat(local).st_ctime_ns)
            yield system, self._path.lstrip("/")


@functools.lru_cache(maxsize=4)
def _open_archive(protocol: str, path: str, version: int) -> Any:
    """Opening reads the whole index, so it is kept."""
    import fsspec

    return fsspec.filesystem(protocol, fo=path)


def _info_or_nothing(system: Any, path: str) -> dict[str, Any]:
    try:
        return system.info(path)
    except FileNotFoundError as error:
        cause = _true_cause(error)
        if isinstance(cause, FileNotFoundError) or getattr(cause, "status", None) in _ABSENT:
            return {}
        raise


def _true_cause(error: BaseException) -> BaseException:
    """Over HTTP, fsspec says that a file is not found whatever went wrong."""
    is_http = isinstance(error, FileNotFoundError) and str(error).startswith(("http://", "https://"))
    return (error.__cause__ or error) if is_http else error


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


Location = Path | RemotePath
