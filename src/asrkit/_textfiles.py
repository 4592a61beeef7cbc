"""Users' text files, plain or gzipped, as lines."""

import codecs
import functools
import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, cast

from asrkit._console import log
from asrkit.errors import CorpusError

MAX_LINE_CHARACTERS = 4_000_000
MAX_TEXT_CHARACTERS = 256_000_000

_BLOCK_BYTES = 1 << 20
# What Windows and its spreadsheets save. Other code pages mostly win by mistake: capitals in Windows-1251
# are small letters in KOI8, and those in Windows-1252 are Arabic in 1256.
_TRUSTED = re.compile(r"cp125[^6]|cp874|cp932|cp949|shift_jis.*|gb18030|big5.*")
_FEWEST_TELLING_BYTES = 30  # With fewer, only the commonest code page is believed.
_MIN_LEAD = 0.1  # Of the best reading's score, over that of any other trusted one.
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
    lines = _telling_lines(path)
    if lines and lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Valid UTF-8 is no accident. Where only some lines are, reading reports the first that is not.
    if 10 * sum(map(_is_utf8, lines)) >= len(lines):
        return "utf-8"
    return _detect_code_page(path, b"".join(lines))


def _detect_code_page(path: str | os.PathLike[str], sample: bytes) -> str:
    import chardet

    ranking = chardet.detect_all(
        sample,
        ignore_threshold=True,
        prefer_superset=True,
        compat_names=False,
        no_match_encoding=None,
        exclude_encodings=["mac-latin2"],  # It takes the ’ of English in Windows-1252 for an í.
    )
    best = ranking[0]
    if not best["encoding"]:
        raise CorpusError(f"{path}: is not text in any known encoding. {_FIX}.")
    reading = sample.decode(best["encoding"], "replace")
    close = [
        each["encoding"] or ""
        for each in ranking
        if each["confidence"] >= (1 - _MIN_LEAD) * best["confidence"]
    ]
    trusted = list(filter(_TRUSTED.fullmatch, close))
    if sum(byte > 127 for byte in sample) < _FEWEST_TELLING_BYTES:
        trusted.append("cp1252")
    if not trusted or any(sample.decode(name, "replace") != reading for name in trusted):
        guesses = " or ".join(dict.fromkeys([best["encoding"], *trusted]))
        raise CorpusError(f"{path}: is not UTF-8, and its code page is unsure: perhaps {guesses}. {_FIX}.")
    _tell_code_page(os.path.dirname(str(path)), trusted[0])
    return trusted[0]


def _telling_lines(path: str | os.PathLike[str]) -> list[bytes]:
    """The first lines that are not ASCII. They may lie deep in a file that does not fit in memory."""
    lines: list[bytes] = []
    with open_bytes(path) as file:
        while not lines and (block := file.read(_BLOCK_BYTES) + file.readline(4 * MAX_LINE_CHARACTERS)):
            lines = [] if block.isascii() else [line for line in block.splitlines(True) if not line.isascii()]
    return lines


def _is_utf8(line: bytes) -> bool:
    try:
        line.decode()
    except UnicodeError:
        return False
    return True


@functools.lru_cache(maxsize=64)  # A manifest is read several times, and a folder has many transcripts.
def _tell_code_page(folder: str, codec: str) -> None:
    log.info("%s: reading text that is not UTF-8 as %s. `--encoding` names another.", folder, codec)


def first_bytes(path: os.PathLike[str]) -> bytes:
    with open_bytes(path) as file:
        return file.read(4096)


def encoding_beside(path: str | os.PathLike[str], of_corpus: str | None) -> str | None:
    """For a file that goes with a corpus, but may have been saved otherwise. Valid UTF-8 stays that."""
    return (
        None if of_corpus and os.path.isfile(path) and all(map(_is_utf8, _telling_lines(path))) else of_corpus
    )
