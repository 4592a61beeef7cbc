"""Paths in settings: variables, `~`, and what a relative one is relative to."""

import glob
import os
import re
from pathlib import Path

from asrkit._console import log
from asrkit.config._marks import PATHS, marked_keys
from asrkit.config._section import Mark
from asrkit.config._yaml import Place
from asrkit.errors import ConfigError

_OUTPUTS, _CORPORA = marked_keys(Mark.OUTPUT_PATH), marked_keys(Mark.CORPUS_PATH)
PATH_KEYS = marked_keys(*PATHS)

_NAMED_CORPUS = re.compile(r"(librispeech|quickstart):")
_VARIABLE = re.compile(r"\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
_RANGE_OR_SHEET = re.compile(r"(?:\{|_OP_)\d+\.\.\d+(?:\}|_CL_)|(?<=\.xls[xm])#.*")
_URL = re.compile(r"(?:\w+::)*[A-Za-z][\w+.-]*://")


def expand(text: str, where: str, *, may_be_url: bool = False) -> str:
    """Replace `$NAME`, `${NAME}`, `$$` and a leading `~`."""

    def substitute(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name is None:
            return "$"
        if not os.environ.get(name):
            state = "empty" if name in os.environ else "not set"
            raise ConfigError(
                f"{where}: the environment variable {name} is {state}. "
                f"Set it (export {name}=...), or write $$ for a dollar sign."
            )
        return os.environ[name]

    if not text.strip() or "\0" in text:
        raise ConfigError(f"{where}: must be a path, not {text!r}.")
    if text[0] in "“”„‘’" and text[-1] in "“”‘’":
        raise ConfigError(f"{where}: {text} stands in curly quotes. Use straight ones, or none.")
    text = os.path.expanduser(_VARIABLE.sub(substitute, text))
    if _URL.match(text) and not may_be_url:
        raise ConfigError(f"{where}: {text} is a URL. Copy or mount it, and give the local path.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise ConfigError(
            f"{where}: {text} cannot be a file name in this locale ({error.encoding}). Set PYTHONUTF8=1."
        ) from error
    return text


def absolute(path: str | Path) -> str:
    """Links are kept, except where `..` makes them matter."""
    return os.path.realpath(path) if ".." in Path(path).parts else os.path.abspath(path)


def is_name(key: str, text: str) -> bool:
    """Whether this is a corpus's name or URL or a Hugging Face id, and no local path."""
    if key in marked_keys(Mark.MODEL_PATH):
        return not (os.path.exists(text) or os.path.isabs(text) or text.startswith("."))
    return key in _CORPORA and bool(_NAMED_CORPUS.match(text) or _URL.match(text))


def locate(key: str, text: str, place: Place) -> str:
    """A setting's absolute path. Inputs are sought in the working folder, then beside the file."""
    text = expand(text, f"{place}: {key.removesuffix('.path')}", may_be_url=key in _CORPORA)
    if key in _OUTPUTS:
        return absolute(text)
    folders = [Path(), *([place.file.parent] if place.file else [])]
    for spelling in (text, text.replace("\\", "/")):
        found = [absolute(folder / spelling) for folder in folders if os.path.exists(folder / spelling)]
        if found:
            if not os.path.samefile(found[0], found[-1]):
                log.warning(
                    "%s: %s is both in the working folder and beside the config. Using %s, not %s.",
                    *(place, text, found[0], found[-1]),
                )
            return found[0]
    if is_name(key, text):
        return text
    if key in _CORPORA:  # A pattern of shards, or a workbook's sheet.
        pattern = _RANGE_OR_SHEET.sub("*", text)
        folders = [folder for folder in folders if any(glob.iglob(pattern, root_dir=folder))] or folders
    return absolute(folders[0] / text)
