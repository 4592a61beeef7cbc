"""NeMo's tarred sets: a manifest whose paths name the members of the tar files beside it."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from asrkit.corpora._fields import Row
from asrkit.corpora._formats.json_lines import JsonLinesReader
from asrkit.corpora._formats.tar import TAR_NAME, TarMember, list_audio
from asrkit.corpora._index import DiskIndex
from asrkit.corpora._marks import check_marks
from asrkit.corpora._paths import file_names
from asrkit.corpora._reader import ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._rows import RowReader
from asrkit.corpora._sources import EmbeddedAudio
from asrkit.corpora._utterance import Problem, RowError, name_after

MANIFEST = "tarred_audio_manifest.json"
_SEGMENT_MARK = re.compile(r"-sub\d+(?=\.\w+$|$)")  # On further rows of the same recording.


def is_tarred(manifest: Location, first_row: dict[str, Any]) -> bool:
    audio = first_row.get("audio_filepath")
    if manifest.name != MANIFEST and "shard_id" not in first_row:
        return False
    # NeMo flattens a path to make a member's name.
    return (
        isinstance(audio, str) and "/" not in audio and any(_is_own(shard) for shard in _shards_of(manifest))
    )


def _is_own(shard: Location) -> bool:
    return bool(re.fullmatch(r"audio_\d+\.tar", shard.name))


def _shard_folder(manifest: Location) -> Location:
    return manifest.parent.parent if manifest.parent.name == "sharded_manifests" else manifest.parent


def _shards_of(manifest: Location) -> list[Location]:
    folder = _shard_folder(manifest)
    return [folder / name for name in file_names(folder) if TAR_NAME.search(name)]


class NemoTarredReader(RowReader):
    """Given the manifest, it reads all rows. Given shards, it reads the rows whose audio they hold."""

    rows_may_share_audio = False

    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        self._reads_all = not TAR_NAME.search(self.path.name)
        self._shards = _shards_of(self.path) if self._reads_all else paths
        self._manifest = JsonLinesReader(paths if self._reads_all else [self.path.parent / MANIFEST], options)

    def rows(self) -> Iterator[Row | Problem]:
        with closing(DiskIndex()) as members:
            for number, shard in enumerate(self._shards):
                for member in list_audio(shard):
                    members.add(member.name, [number, member.position, member.size, member.compressed])
            for row in self._manifest.rows():
                audio_at = self.roles_of(row.names).get("audio") if isinstance(row, Row) else None
                if isinstance(row, Problem) or audio_at is None:
                    yield row
                    continue
                written = str(row.cells[audio_at])
                name = written if members.get(written) else _SEGMENT_MARK.sub("", written)
                if found := members.get(name):
                    number, position, size, compressed = found
                    member = TarMember(self._shards[number], name, position, size, compressed)
                    yield dataclasses.replace(row, recording=EmbeddedAudio(member))
                elif self._reads_all:
                    yield _without_audio(row, name, name_after(written))


def _without_audio(row: Row, member: str, name: str) -> Problem:
    try:
        check_marks(dict(zip(row.names, row.cells, strict=True)))
    except RowError as skipped:
        return skipped.problem(name, row.place)
    return RowError(f"no shard beside it holds {member}").problem(name, row.place)
