"""Find the files that a corpus names, on this machine or behind a URL."""

import functools
import glob
import os
import re
import unicodedata
import urllib.parse
from collections.abc import Iterable, Iterator
from pathlib import Path

from asrkit._console import log
from asrkit.corpora._remote import Location, RemotePath, is_url
from asrkit.corpora._sources import Recording, RemoteAudio
from asrkit.corpora._utterance import AudioFile, RowError
from asrkit.errors import CorpusError

AUDIO_SUFFIX = re.compile(
    r"\.(?:wave?|flac|mp3|ogg|oga|opus|sph|nist|m4a|mp4|aac|webm|mka|aiff?|au|w64|rf64|caf|amr|3gp)\b",
    re.IGNORECASE,
)
_DATA_ROOT = re.compile(
    r"^(?:\{data_root\}|\$data_root)/+"
)  # SpeechBrain's stand-in for the corpus's folder.
_RANGE = re.compile(r"(?:\{|_OP_)(\d{1,6})\.\.(\d{1,6})(?:\}|_CL_)")  # As WebDataset and NeMo write it.


def is_audio_name(name: str) -> bool:
    return bool(AUDIO_SUFFIX.fullmatch(os.path.splitext(name)[1]))


def to_location(text: str, downloads: Path) -> Location:
    if text.startswith("file:///"):
        return Path(urllib.parse.unquote(text.removeprefix("file://")))
    return RemotePath(text, downloads) if is_url(text) else Path(os.path.expanduser(text)).absolute()


class Locator:
    """Resolves a relative path against the first of several folders that holds the file."""

    def __init__(self, folders: Iterable[Location], downloads: Path) -> None:
        self.folders = folders = list(dict.fromkeys(folders))
        self._remote = [folder for folder in folders if isinstance(folder, RemotePath)]
        self._local = [str(folder) for folder in folders if isinstance(folder, Path) and folder.is_dir()]
        self._downloads = downloads
        self._warned = False
        # The segments of a recording come together, and share one request.
        self._find_remote = functools.lru_cache(maxsize=64)(self._first_remote)

    def find(self, written: str) -> Recording:
        """The recording; the likeliest one if the file is missing, so that loading it can say so."""
        written = os.path.expanduser(_DATA_ROOT.sub("", written.strip()))
        if written.startswith("file:///"):
            return AudioFile(str(to_location(written, self._downloads)))
        if written.startswith("file://"):
            raise RowError(f"{written} is a URL of a file on another machine. Give a path")
        if is_url(written) or (self._remote and not os.path.isabs(written)):
            return self._find_remote(written)
        return AudioFile(written if self._remote else self._find_local(written))

    def _first_remote(self, written: str) -> RemoteAudio:
        if is_url(written):
            candidates = [RemotePath(written, self._downloads)]
        else:
            candidates = [folder / written.replace("\\", "/") for folder in self._remote]
        return RemoteAudio(next((path for path in candidates if path.exists()), candidates[0]))

    def _find_local(self, written: str) -> str:
        with_slashes = written.replace("\\", "/")
        spellings = [written, with_slashes]
        if not written.isascii():  # macOS stores accents as separate characters.
            spellings += [unicodedata.normalize(form, with_slashes) for form in ("NFC", "NFD")]
        for spelling in dict.fromkeys(spellings):
            candidates = dict.fromkeys(os.path.join(folder, spelling) for folder in self._local)
            if found := [path for path in candidates if os.path.exists(path)]:
                if not self._warned and len(found) > 1 and not os.path.samefile(found[0], found[1]):
                    log.warning("%r could be %r or %r; reading the first.", written, found[0], found[1])
                    self._warned = True
                return found[0]
        return os.path.join(self._local[0], with_slashes)


def manifest_locator(manifest: Location, downloads: Path) -> Locator:
    folders = [manifest.parent, manifest.parent / "clips"]
    if isinstance(manifest, Path):
        folders += [manifest.resolve().parent, Path.cwd()]
    return Locator(folders, downloads)


def recipe_locator(folder: Location, downloads: Path) -> Locator:
    """For Kaldi and Lhotse, whose paths start at a recipe's folder, usually two above the data's."""
    return Locator([folder, Path.cwd(), folder.parent, folder.parent.parent], downloads)


def is_range(pattern: Location) -> bool:
    return bool(_RANGE.search(pattern.name))


def expand_pattern(pattern: Location) -> list[Location]:
    """The files that wildcards pick, or all that a range such as `{00..15}` names."""
    if numbers := _RANGE.search(pattern.name):
        first, last = numbers.groups()
        before, after = pattern.name[: numbers.start()], pattern.name[numbers.end() :]
        return [
            pattern.parent / f"{before}{number:0{len(first)}}{after}"
            for number in range(int(first), int(last) + 1)
        ]
    if isinstance(pattern, RemotePath):
        return list(pattern.matches())
    return [*sorted(map(Path, glob.glob(str(pattern))))]


def walk(root: Location) -> Iterator[tuple[Location, list[str]]]:
    """Each folder under `root` and its files' names, sorted. Follows links and skips hidden entries."""
    visited = set()

    def visit(folder: Location) -> Iterator[tuple[Location, list[str]]]:
        real = folder if isinstance(folder, RemotePath) else os.path.realpath(folder)
        if real not in visited:
            visited.add(real)
            folders, files = list_names(folder)
            yield folder, [name for name in files if not name.startswith(".")]
            for name in folders:
                if not name.startswith((".", "__MACOSX")):
                    yield from visit(folder / name)

    return visit(root)


def file_names(folder: Location) -> list[str]:
    _, names = next(walk(folder))
    return names


def list_names(folder: Location) -> tuple[list[str], list[str]]:
    """The names of the folders and of the files in a folder."""
    if isinstance(folder, RemotePath):
        return folder.list_names()
    try:
        _, folders, files = next(os.walk(folder, onerror=_raise))
    except OSError as error:
        raise CorpusError(f"{folder}: cannot be read: {error.strerror}.") from error
    return sorted(folders), sorted(files)


def _raise(error: OSError) -> None:
    raise error
