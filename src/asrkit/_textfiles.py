"""Users' text files, plain or gzipped, as lines."""

import functools
import gzip
import io
import math
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

import charset_normalizer

from asrkit._console import log
from asrkit.errors import CorpusError

MAX_LINE_CHARACTERS = 4_000_000
MAX_TEXT_CHARACTERS = 256_000_000

_SAMPLE_BYTES = 1 << 20
# In order of preference. Valid Unicode is no accident, however odd its mix of scripts looks to the library.
_MAX_CHAOS = {"utf_8": math.inf, "utf_16": math.inf, "cp1252": 0.2}
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_FIX = "Save it as UTF-8 or, for a corpus, name its encoding with `--encoding` (`encoding:` in a config)"


@contextmanager
def open_bytes(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file, unzipping it if its content is gzip. Faults while reading become a CorpusError."""
    try:
        if os.path.exists(local := os.fspath(path)) and not os.path.isfile(local):
            raise CorpusError(f"{path}: is {'a folder' if os.path.isdir(local) else 'not a regular file'}.")
        with open(local, "rb") as file:
            zipped = file.peek(3)[:3] == b"\x1f\x8b\x08"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CorpusError(f"{path}: is truncated or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise CorpusError(f"{path}: cannot be read: {error.strerror or error}.") from error


def read_lines(path: str | os.PathLike[str], *, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """Yield `(number, line)` from 1, blank lines included, without line endings, in constant memory."""
    codec = encoding or _detect_encoding(path)
    with open_bytes(path) as file, io.TextIOWrapper(file, codec, "surrogateescape") as text:
        unconfirmed = codec == "cp1252" and not encoding
        try:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
                if fault := _NOT_TEXT.search(line):
                    found = "a NUL byte" if fault[0] == "\0" else f"bytes that are not {codec}"
                    raise CorpusError(f"{path}, line {number}: holds {found}. {_FIX}.")
                if len(line) > MAX_LINE_CHARACTERS and not line.endswith("\n"):
                    raise CorpusError(
                        f"{path}, line {number}: is longer than the limit of {MAX_LINE_CHARACTERS:,} "
                        "characters. Write one entry on each line."
                    )
                if unconfirmed and not line.isascii():
                    _warn_of_code_page(f"{path}, line {number}", line.strip()[:300])
                    unconfirmed = False
                # Joined files keep their byte-order marks, and DOS editors end with Ctrl-Z.
                yield number, line.lstrip("\ufeff").rstrip("\n\x1a")
        except UnicodeError as error:
            raise CorpusError(f"{path}: is not {codec} text ({error}). {_FIX}.") from error


def read_text(path: str | os.PathLike[str], *, encoding: str | None = None) -> str:
    """The whole of a file, each line ending in a line feed."""
    text = io.StringIO()
    for _, line in read_lines(path, encoding=encoding):
        text.write(line + "\n")
        if text.tell() > MAX_TEXT_CHARACTERS:
            raise CorpusError(f"{path}: is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return text.getvalue()


def _detect_encoding(path: str | os.PathLike[str]) -> str:
    with open_bytes(path) as file:  # A file may not fit in memory, and its ASCII parts tell nothing.
        blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
        sample = bytearray(next((block for block in blocks if not block.isascii()), b""))
        while not sample[-1:].isascii() and (more := file.read(2)):  # End on a whole character.
            sample += more
    matches = charset_normalizer.from_bytes(sample, cp_isolation=list(_MAX_CHAOS), threshold=math.inf)
    chaos = {match.encoding: match.chaos for match in matches}
    for name, limit in _MAX_CHAOS.items():
        if chaos.get(name, math.inf) < limit:
            return name.replace("_", "-")
    raise CorpusError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252. {_FIX}.")


@functools.lru_cache(maxsize=64)  # A manifest is read several times; say this once.
def _warn_of_code_page(place: str, line: str) -> None:
    log.warning("%s: is not UTF-8. As Windows-1252 it reads %r. Is that wrong? %s.", place, line, _FIX)
