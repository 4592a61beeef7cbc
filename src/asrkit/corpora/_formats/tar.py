"""Tar shards as WebDataset and WeNet write them: `KEY.wav` with `KEY.txt` or `KEY.json`."""

import io
import itertools
import lzma
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from asrkit._textfiles import MAX_LINE_CHARACTERS
from asrkit.corpora._cursor import Scan, fetch
from asrkit.corpora._jsonfiles import parse_object
from asrkit.corpora._paths import is_audio_name
from asrkit.corpora._reader import OWN_LAYOUT_HINT
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import Row, RowReader
from asrkit.corpora._sources import EmbeddedAudio
from asrkit.corpora._utterance import Problem, RowError
from asrkit.errors import CorpusError

TAR_NAME = re.compile(r"\.(?:tar(?:\.gz|\.bz2|\.xz)?|tgz)$", re.IGNORECASE)
_TEXT_SUFFIXES = (".txt", ".json")


@dataclass(frozen=True, slots=True)
class TarMember:
    shard: Location
    name: str
    position: int
    size: int
    compressed: bool

    def __str__(self) -> str:
        return f"{self.shard}, {self.name}"

    def read(self) -> Any:
        if self.compressed:
            return fetch(self.position, _scan_audio, self.shard)
        with _reading(self.shard), open(self.shard, "rb") as file:
            file.seek(self.position)
            if len(content := file.read(self.size)) < self.size:
                raise EOFError("it ends inside this file")
            return content


class _Part(NamedTuple):
    """A member of an utterance: its audio, or the bytes of its text or JSON."""

    key: str
    kind: str
    content: Any


class TarReader(RowReader):
    rows_may_share_audio = False

    def rows(self) -> Iterator[Row | Problem]:
        for shard in self.paths:
            yield from self._shard_rows(shard)

    def _shard_rows(self, shard: Location) -> Iterator[Row | Problem]:
        # An utterance's members follow each other, except where `tar` packed a folder in any order.
        waiting: dict[str, dict[str, Any]] = {}
        has_pairs = False
        for key, parts in itertools.groupby(_parts(shard), lambda part: part.key):
            sample = waiting.setdefault(key, {})
            for part in parts:
                if sample.setdefault(part.kind, part.content) is not part.content:
                    yield RowError(f"has more than one {part.kind} file").problem(key, f"{shard}, {key}")
            if "audio" in sample and (len(sample) > 1 or not self.options.transcripts):
                has_pairs = True
                yield self._row(key, waiting.pop(key))
        if waiting and not has_pairs:
            raise CorpusError(
                f"{shard}: holds no recording with a .txt or .json of the same name. "
                f"If it is an archive of a corpus, unpack it. {OWN_LAYOUT_HINT}."
            )
        for key, sample in waiting.items():
            fault = "has no .txt or .json in its shard" if "audio" in sample else "has no audio in its shard"
            yield RowError(fault).problem(posixpath.basename(key), f"{shard}, {key}")

    def _row(self, key: str, sample: dict[str, Any]) -> Row | Problem:
        member: TarMember = sample["audio"]
        encoding, given = self.options.encoding or "utf-8-sig", {"audio": member.name}
        try:
            fields = parse_object(sample[".json"].decode(encoding)) if ".json" in sample else {}
            if ".txt" in sample:
                given["text"] = sample[".txt"].decode(encoding)
        except UnicodeError:
            fields = RowError(f"its text is not {encoding.removesuffix('-sig')}. Name its `--encoding`")
        if isinstance(fields, RowError):
            return fields.problem(posixpath.basename(key), str(member))
        return Row(str(member), tuple(fields), list(fields.values()), given, EmbeddedAudio(member))


def list_audio(shard: Location) -> Iterator[TarMember]:
    return (part.content for part in _parts(shard) if part.kind == "audio")


def _parts(shard: Location) -> Iterator[_Part]:
    for archive, info in _files(shard):
        name = posixpath.normpath(info.name)
        key, suffix = posixpath.splitext(name)
        if is_audio_name(name):
            compressed = not isinstance(archive.fileobj, io.BufferedReader)
            yield _Part(key, "audio", TarMember(shard, name, info.offset_data, info.size, compressed))
        elif suffix.lower() in _TEXT_SUFFIXES and info.size <= MAX_LINE_CHARACTERS:
            key = posixpath.splitext(key)[0] if is_audio_name(key) else key  # As in a.wav.txt.
            yield _Part(key, suffix.lower(), _content(shard, archive, info))


def _scan_audio(shard: Location) -> Scan:
    for archive, info in _files(shard):
        if is_audio_name(info.name):
            yield info.offset_data, _content(shard, archive, info)


def _files(shard: Location) -> Iterator[tuple[Any, tarfile.TarInfo]]:
    """The plain files that are not hidden. Nothing is unpacked to the disk."""
    archive: Any
    with _reading(shard), open(shard, "rb") as file, tarfile.open(fileobj=file) as archive:
        while info := archive.next():
            archive.members.clear()  # Or it would remember every member.
            if info.isfile() and not posixpath.basename(info.name).startswith("."):
                yield archive, info
        # tarfile also stops, with no error, at a damaged header or at the end of a cut file.
        blocks = iter(lambda: archive.fileobj.read(tarfile.RECORDSIZE), b"")
        if {any(block) for block in blocks} != {False}:
            raise EOFError(f"no file or end mark at byte {archive.offset:,}")


def _content(shard: Location, archive: Any, info: tarfile.TarInfo) -> bytes:
    with _reading(shard):
        return archive.extractfile(info).read()


@contextmanager
def _reading(shard: Location) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise CorpusError(f"{shard}: cannot be read: {error.strerror}.") from error
        cause = str(error).partition("\n")[0].rstrip(":")
        raise CorpusError(f"{shard}: is truncated or damaged ({cause}). Copy it again.") from error
