"""Find the audio that a manifest names."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from asrkit._console import log
from asrkit.corpora._utterance import RowError
from asrkit.errors import CorpusError

AUDIO_SUFFIX = re.compile(
    r"\.(?:wave?|flac|mp3|ogg|oga|opus|sph|nist|m4a|mp4|aac|webm|mka|aiff?|au|w64|rf64|caf)\b", re.IGNORECASE
)
_COMMANDS = re.compile(r"flac(?: (?:-[cds]+|--stdout|--decode|--silent))+|sph2pipe(?: -p| -f \w+| -c [12])*")


def is_audio_name(name: str) -> bool:
    return bool(AUDIO_SUFFIX.fullmatch(os.path.splitext(name)[1]))


class Locator:
    """Resolves a relative path against the first of several folders that holds the file."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._folders = list(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))
        self._warned = False

    def find(self, written: str) -> str:
        """An absolute path; the likeliest one if the file is missing, so that loading it can say so."""
        written = os.path.expanduser(written.strip())
        if "://" in written:
            raise RowError(f"{written} is a URL. Download the file and give its path")
        spellings = [written, written.replace("\\", "/")]
        if not written.isascii():  # macOS stores accents as separate characters.
            spellings += [unicodedata.normalize(form, spellings[1]) for form in ("NFC", "NFD")]
        for spelling in dict.fromkeys(spellings):
            candidates = dict.fromkeys(os.path.join(folder, spelling) for folder in self._folders)
            if found := [path for path in candidates if os.path.exists(path)]:
                if not self._warned and len(found) > 1 and not os.path.samefile(found[0], found[1]):
                    log.warning("%s could be %s or %s; reading the first.", written, found[0], found[1])
                    self._warned = True
                return found[0]
        return os.path.join(self._folders[0], spellings[1])


def recipe_locator(folder: Path) -> Locator:
    """For Kaldi and Lhotse, whose paths start at a recipe's folder, usually two above the data's."""
    return Locator([folder, Path.cwd(), *folder.parents[:2]])


def read_command(command: str) -> tuple[str, int | None]:
    """The file and channel that a plain `flac` or `sph2pipe` command would decode. Nothing is run."""
    command = command.strip().removesuffix("|").strip()
    refusal = RowError(
        f"the command `{command[:200]}` is never run; only plain `flac -cds FILE` and "
        "`sph2pipe -f wav FILE` are understood. Convert the audio and list the files"
    )
    lexer = shlex.shlex(command[:4096], posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        program, *options, path = lexer
    except ValueError:
        raise refusal from None
    words = " ".join([os.path.basename(program), *options])
    if len(command) > 4096 or not _COMMANDS.fullmatch(words) or re.search(r"^-|[$`|;<>]|^[&()]+$", path):
        raise refusal
    channel = re.search(r"-c ([12])", words)
    return path, int(channel[1]) - 1 if channel else None


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder under `root` and its files' names, sorted. Follows links and skips hidden entries."""

    def refuse(error: OSError) -> None:
        raise CorpusError(f"{error.filename}: cannot be read: {error.strerror}.") from error

    visited = set()
    for folder, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        yield Path(folder), sorted(name for name in files if not name.startswith("."))
