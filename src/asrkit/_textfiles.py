"""The one decoder of users' text files: gzip, byte-order marks, UTF-16, Windows-1252, any line ending."""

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
MAX_TEXT_CHARACTERS = 16_000_000

_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's, so it comes first.
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or a workbook. Unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "an Office document. Save the sheet as CSV",
    b"PAR1": "a Parquet file. Write its rows out as an audio folder with a metadata.csv",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_MULTIBYTE = re.compile("[^\x00-\x7f\udc80-\udcff]")
# What other code pages look like when read as Windows-1252: whole words of accented letters
# (Cyrillic, Greek, CJK), or capitals and symbols inside a word (Mac Roman, Central European).
_NOT_WESTERN = re.compile(r"[¡-ÿ]{5}|(?:[ƒ‚¡-ÿ][^\s\w]?[ƒ‚]){2}|[a-z][ƒ†‡ˆ‰Š‹ŒŽ˜Ÿ¹³¿][a-z]|[a-z][ŽŸ]")


@contextmanager
def open_bytes(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Open a file, unzipping it if its content is gzip. Faults while reading become a CorpusError."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise CorpusError(f"{path}: is {'a folder' if os.path.isdir(path) else 'not a regular file'}.")
        with open(path, "rb") as file:
            zipped = file.peek(3)[:3] == b"\x1f\x8b\x08"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise CorpusError(
            f"{path}: the gzip data is truncated or damaged ({error}). Copy it again."
        ) from error
    except OSError as error:
        raise CorpusError(f"{path}: cannot be read: {error.strerror or error}.") from error


def read_lines(path: str | os.PathLike[str]) -> Iterator[tuple[int, str]]:
    """Yield `(number, line)` from 1, blank lines included, without line endings, in constant memory."""
    encoding = _detect_encoding(path)
    for number, line in _decode(path, encoding):
        if not line.isascii() and _UNDECODED.search(line):
            raise _not_utf8(path, number)
        # Joined files keep their marks, and DOS editors end with Ctrl-Z.
        yield number, line.lstrip("\ufeff").rstrip("\n\x1a")


def read_text(path: str | os.PathLike[str]) -> str:
    """The whole of a small file, each line ending in a line feed."""
    text = io.StringIO()
    for _, line in read_lines(path):
        text.write(line + "\n")
        if text.tell() > MAX_TEXT_CHARACTERS:
            raise CorpusError(f"{path}: is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return text.getvalue()


def _decode(path: str | os.PathLike[str], encoding: str) -> Iterator[tuple[int, str]]:
    wide = encoding.startswith(("utf-16", "utf-32"))
    errors = "strict" if wide else "surrogateescape"
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, errors) as text:
        number = 0
        try:
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if "\0" in line:
                    raise CorpusError(f"{path}, line {number}: holds a NUL byte, so this is not a text file.")
                if len(line) > MAX_LINE_CHARACTERS and not line.endswith("\n"):
                    raise CorpusError(
                        f"{path}, line {number}: is longer than the limit of {MAX_LINE_CHARACTERS:,} "
                        "characters. Write one entry on each line."
                    )
                yield number, line
        except UnicodeDecodeError as error:
            raise CorpusError(
                f"{path}: is not valid {encoding} after line {number} ({error.reason}). Save it as UTF-8."
            ) from error


def _detect_encoding(path: str | os.PathLike[str]) -> str:
    with open_bytes(path) as file:
        head = file.read(4096)
    if head[:4] in _NOT_TEXT:
        raise CorpusError(f"{path}: is not text but {_NOT_TEXT[head[:4]]}.")
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) // 20, 8 * min(even, odd)):
        return "utf-16-le" if odd > even else "utf-16-be"

    first_fault = multibyte = faults = 0
    for number, line in _decode(path, "utf-8"):
        if line.isascii():
            continue
        if undecoded := _UNDECODED.findall(line):
            first_fault = first_fault or number
            faults += len(undecoded)
            multibyte += len(_MULTIBYTE.findall(line))
            if _NOT_WESTERN.search(line.encode("utf-8", "surrogateescape").decode("cp1252", "replace")):
                raise _not_utf8(path, number)
        else:
            multibyte += MAX_LINE_CHARACTERS  # A whole line of good UTF-8 is no accident.
    if not faults:
        return "utf-8"
    if 4 * multibyte > faults or multibyte >= MAX_LINE_CHARACTERS:
        raise CorpusError(
            f"{path}, line {first_fault}: holds bytes that are not UTF-8, though other text in the file is. "
            "Correct that line and save the file as UTF-8."
        )
    _warn_of_code_page(os.fspath(path), first_fault)
    return "cp1252"


def _not_utf8(path: str | os.PathLike[str], number: int) -> CorpusError:
    return CorpusError(f"{path}, line {number}: the encoding is not UTF-8 or Windows-1252. Save it as UTF-8.")


@functools.lru_cache(maxsize=64)  # A manifest is read several times; say this once.
def _warn_of_code_page(path: str, number: int) -> None:
    log.warning("%s, line %d: is not UTF-8; reading the file as Windows-1252.", path, number)
