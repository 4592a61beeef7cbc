"""Tar shards as WebDataset and WeNet write them: `KEY.wav` with `KEY.txt` or `KEY.json`."""

import io
import lzma
import posixpath
import re
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from asrkit._textfiles import MAX_LINE_CHARACTERS
from asrkit.corpora._columns import how_to_name
from asrkit.corpora._cursor import Scan, fetch
from asrkit.corpora._fields import Row, object_row
from asrkit.corpora._jsonfiles import parse_object
from asrkit.corpora._paths import is_audio_name
from asrkit.corpora._reader import OWN_LAYOUT_HINT
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import RowReader
from asrkit.corpora._sources import EmbeddedAudio
from asrkit.corpora._utterance import Problem, RowError
from asrkit.errors import CorpusError

TAR_NAME = re.compile(r"\.(?:tar(?:\.gz|\.bz2|\.xz)?|tgz)$", re.IGNORECASE)
_TEXT_SUFFIXES = (".txt", ".text", ".transcript", ".json")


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


@dataclass
class _Sample:
    """The members whose names differ only in their last extension. `key` is the rest of the name.

    Attributes:
        texts: The content of the text and JSON members, by extension. Adopted ones keep a longer extension.
        order: The place in the shard at which it became whole.
    """

    key: str
    order: int
    audio: TarMember | None = None
    texts: dict[str, bytes] = field(default_factory=dict)

    @property
    def base(self) -> str:
        """WebDataset's key, which ends at the first dot of the file's name."""
        folder, name = posixpath.split(self.key)
        return posixpath.join(folder, name.partition(".")[0])

    @property
    def is_numbered(self) -> bool:
        """Whether it is named like WeNet's `a.1` and `a.2`, which are two utterances."""
        return bool(re.search(r"\.\d", self.key.removeprefix(self.base)))


class TarReader(RowReader):
    rows_may_share_audio = False

    def rows(self) -> Iterator[Row | Problem]:
        for shard in self.paths:
            yield from self._shard_rows(shard)

    def _shard_rows(self, shard: Location) -> Iterator[Row | Problem]:
        samples = _join_by_webdataset_key(_samples(shard, self.options.transcripts))
        unpaired = []
        for sample in sorted(samples, key=lambda sample: sample.order):
            if sample.audio and (sample.texts or not self.options.transcripts):
                yield self._row(sample, sample.audio)
            else:
                unpaired.append(sample)
        if samples and len(unpaired) == len(samples):
            raise CorpusError(
                f"{shard}: holds no recording with a .txt or .json of the same name. "
                f"If it is an archive of a corpus, unpack it. {OWN_LAYOUT_HINT}."
            )
        for sample in unpaired:
            fault = "has no .txt or .json of its own" if sample.audio else "has no audio of its own"
            yield RowError(f"{fault} in its shard").problem(
                posixpath.basename(sample.key), f"{shard}, {sample.key}"
            )

    def _row(self, sample: _Sample, member: TarMember) -> Row | Problem:
        encoding, given = self.options.encoding or "utf-8-sig", {"audio": f"{sample.key}.audio"}
        values: dict[str, Any] = {}
        try:
            for extension, content in sample.texts.items():
                name, _, kind = extension.rpartition(".")
                if kind == "json":
                    if isinstance(parsed := parse_object(content.decode(encoding)), RowError):
                        raise parsed
                    values = parsed | values
                elif extension == "txt":
                    given["text"] = content.decode(encoding)
                else:  # A column, so that `--column text=normalized` picks KEY.normalized.txt.
                    values[name or kind] = content.decode(encoding)
        except (RowError, UnicodeError) as error:
            undecodable = RowError(f"its text is not {encoding.removesuffix('-sig')}. Name its `--encoding`")
            fault = error if isinstance(error, RowError) else undecodable
            return fault.problem(posixpath.basename(sample.key), str(member))
        row = object_row(str(member), values, given, EmbeddedAudio(member))
        if "text" in given or not self.options.transcripts or "text" in self.roles_of(row.names, ("audio",)):
            return row
        found = ", ".join(repr(name[:40]) for name in row.names[:20]) or "nothing"
        fault = RowError(f"has no transcript among {found}. Name it as in {how_to_name('text', 'words')}")
        return fault.problem(posixpath.basename(sample.key), str(member))


def list_audio(shard: Location) -> Iterator[TarMember]:
    return (_member(shard, archive, info) for archive, info in _files(shard) if is_audio_name(info.name))


def _member(shard: Location, archive: Any, info: tarfile.TarInfo) -> TarMember:
    compressed = not isinstance(archive.fileobj, io.BufferedReader)
    return TarMember(shard, posixpath.normpath(info.name), info.offset_data, info.size, compressed)


def _samples(shard: Location, needs_text: bool) -> list[_Sample]:
    """`tar` packs a folder in any order, so a sample's members may lie anywhere in the shard."""
    samples: list[_Sample] = []
    latest: dict[str, _Sample] = {}
    for order, (archive, info) in enumerate(_files(shard)):
        key, suffix = posixpath.splitext(posixpath.normpath(info.name))
        extension, is_audio = suffix[1:].lower(), is_audio_name(info.name)
        if not is_audio and (suffix.lower() not in _TEXT_SUFFIXES or info.size > MAX_LINE_CHARACTERS):
            continue
        if not is_audio and is_audio_name(key):  # As in a.wav.txt.
            key = posixpath.splitext(key)[0]
        sample = latest.get(key)
        if sample is None or (sample.audio if is_audio else extension in sample.texts):
            samples.append(sample := _Sample(key, order))
            latest[key] = sample
        if is_audio:
            sample.audio, sample.order = _member(shard, archive, info), order
        else:
            if needs_text and sample.audio and not sample.texts:
                sample.order = order
            sample.texts[extension] = _content(shard, archive, info)
    return samples


def _join_by_webdataset_key(samples: list[_Sample]) -> list[_Sample]:
    """Give each text that has no audio to the one recording with its key: `a.words.txt` to `a.mic.wav`."""
    recorded = defaultdict(list)
    for sample in samples:
        if sample.audio:
            recorded[sample.base].append(sample)
    kept = []
    for sample in samples:
        owners = [] if sample.audio else recorded[sample.base]
        middle = sample.key.removeprefix(sample.base)
        texts = {f"{middle}.{extension}"[1:]: content for extension, content in sample.texts.items()}
        if (
            len(owners) != 1
            or (sample.is_numbered and owners[0].is_numbered)
            or texts.keys() & owners[0].texts
        ):
            kept.append(sample)
        else:
            owners[0].texts |= texts
            owners[0].key = sample.base
    return kept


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
