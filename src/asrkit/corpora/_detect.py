"""Tell a corpus's format from its content."""

import glob
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from asrkit._console import log
from asrkit.corpora._folders import pair_transcripts, read_librispeech, read_sidecars
from asrkit.corpora._json import JsonLines, is_json
from asrkit.corpora._kaldi import read_kaldi
from asrkit.corpora._openslr import SUBSETS
from asrkit.corpora._paths import is_audio_name, walk
from asrkit.corpora._prepared import read_prepared
from asrkit.corpora._records import first_record
from asrkit.corpora._tables import Table
from asrkit.corpora._tfrecords import TFRecords
from asrkit.corpora._utterance import Entry
from asrkit.errors import CorpusError, DataError
from asrkit.shards import UNFINISHED, Shards, is_prepared

Reader = Callable[[], Iterator[Entry]]

_MANIFEST = re.compile(r"\.(?:csv|tsv|jsonl?)(?:\.gz)?$", re.IGNORECASE)
_SHARD_NUMBER = re.compile(r"\d+(?:-of-(\d+))?(?:\.tfrecords?)?(?:\.gz)?$")


def detect(path: Path, columns: Mapping[str, str]) -> tuple[str, Reader]:
    """The format's name, and a function that reads the entries."""
    if path.is_dir():
        return _folder(path, columns)
    if not path.exists():
        if not (matches := sorted(map(Path, glob.glob(str(path))))):
            raise CorpusError(f"{path}: no such file or folder.")
        if shards := _shards(matches):
            return _tfrecords(shards, columns)
        raise CorpusError(f"{path}: a pattern can only pick TFRecord shards. Name one manifest or folder.")
    if first_record(str(path)):
        return _tfrecords([path], columns)
    if path.name in ("wav.scp", "text", "segments") and path.with_name("wav.scp").exists():
        return _folder(path.parent, columns)
    if is_audio_name(path.name):
        raise CorpusError(
            f"{path}: is a recording, not a corpus. Give a manifest that lists it, or its folder."
        )
    manifest = JsonLines(path, columns) if is_json(path) else Table(path, columns)
    return "audiofolder" if path.name.lower().startswith("metadata.") else manifest.format, manifest


def _shards(paths: list[Path]) -> list[Path]:
    """The TFRecord files, and damaged ones that are named like them, so that those are reported."""
    shards = {path for path in paths if not is_audio_name(path.name) and first_record(str(path))}
    sets = {_SHARD_NUMBER.sub("*", path.name) for path in shards}
    # An empty shard is 0 bytes long, or up to 32 and its name when compressed.
    return [
        path
        for path in paths
        if path in shards
        or (_SHARD_NUMBER.sub("*", path.name) in sets and path.stat().st_size > 32 + len(path.name))
    ]


def _tfrecords(shards: list[Path], columns: Mapping[str, str]) -> tuple[str, Reader]:
    records = TFRecords(shards, columns)
    return records.format, records


def _folder(folder: Path, columns: Mapping[str, str]) -> tuple[str, Reader]:
    if is_prepared(folder):
        return "prepared", partial(read_prepared, Shards(folder))
    if (folder / UNFINISHED).is_dir():
        raise DataError(f"{folder}: preparing has not finished. Run the same `asrkit prepare` again.")
    if (folder / "wav.scp").exists():
        return "kaldi", partial(read_kaldi, folder)
    _, names = next(walk(folder))
    manifests = [name for name in names if _MANIFEST.search(name)]
    if metadata := [name for name in manifests if name.lower().startswith("metadata.")]:
        return detect(folder / _only(folder, metadata), columns)
    if shards := _shards([folder / name for name in names if not name.lower().endswith(".txt")]):
        sets = sorted({_SHARD_NUMBER.sub("*", shard.name) for shard in shards})
        _only(folder, sets if any("*" in name for name in sets) else [shard.name for shard in shards])
        promised = _SHARD_NUMBER.search(shards[0].name)
        if promised and promised[1] and len(shards) < int(promised[1]):
            log.warning("%s: has records in only %d of its %d shards.", folder, len(shards), int(promised[1]))
        return _tfrecords(shards, columns)

    inner, paired, unpaired = [], 0, 0
    for place, files in walk(folder):
        if any(name.endswith(".trans.txt") for name in files):
            if len(subsets := [name for name in SUBSETS if (folder / name).is_dir()]) > 1:
                log.warning("%s: reading %s as one corpus.", folder, ", ".join(subsets))
            return "librispeech", partial(read_librispeech, folder)
        if place != folder and {"wav.scp", "metadata.csv", "metadata.jsonl"}.intersection(files):
            inner.append(str(place.relative_to(folder)))
        transcripts = list(pair_transcripts(files).values())
        unpaired += transcripts.count(None)
        paired += len(transcripts) - transcripts.count(None)
        if paired > unpaired:
            return "sidecar", partial(read_sidecars, folder)
    if manifests or inner:
        return detect(folder / _only(folder, manifests or inner), columns)
    if paired:
        return "sidecar", partial(read_sidecars, folder)
    found = f"has {unpaired:,} audio files but no transcripts" if unpaired else "holds no corpus"
    raise CorpusError(f"{folder}: {found}. Give a manifest, or put a .txt file beside each audio file.")


def _only(folder: Path, names: list[str]) -> str:
    if len(names) > 1:
        listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
        raise CorpusError(
            f"{folder}: could mean several corpora ({listed}). Name one, as in {folder / names[0]}."
        )
    return names[0]
