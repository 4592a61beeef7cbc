"""Tell a corpus's format from its files."""

import fnmatch
import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asrkit._textfiles import open_bytes, read_lines
from asrkit.corpora._columns import MAX_TITLE_LINES, assign_roles
from asrkit.corpora._formats import nemo_tarred
from asrkit.corpora._formats.ljspeech import is_ljspeech
from asrkit.corpora._formats.sidecar import pair_transcripts
from asrkit.corpora._formats.subtitles import SUBTITLE_NAME
from asrkit.corpora._formats.tar import TAR_NAME
from asrkit.corpora._formats.workbook import WITH_SHEET
from asrkit.corpora._jsonfiles import is_json, read_objects
from asrkit.corpora._paths import expand_pattern, file_names, is_audio_name, is_range, recipe_locator, walk
from asrkit.corpora._reader import OWN_LAYOUT_HINT, ReadOptions
from asrkit.corpora._records import compression_of
from asrkit.corpora._remote import Location, RemotePath
from asrkit.corpora._shard_sets import RECORD_NUMBER, SHARD_NUMBER, find_missing
from asrkit.corpora._sources import RemoteAudio
from asrkit.corpora._splits import refuse_mixed_splits
from asrkit.corpora._utterance import RowError
from asrkit.errors import CorpusError, DataError
from asrkit.shards import MANIFEST, UNFINISHED, is_prepared

_MANIFEST_NAME = re.compile(r"\.(?:csv|tsv|jsonl?)(?:\.gz)?$", re.IGNORECASE)
_OTHER_LISTING_NAME = re.compile(r"^(?!~\$).*\.(?:xls[xm]|list)$", re.IGNORECASE)  # ~$ marks Excel's locks.
# The formats whose corpus may be many files, but for TFRecords, which have no customary name.
_SET_NAMES = {
    "parquet": re.compile(r"\.(?:parquet|pq)$", re.IGNORECASE),
    "tar": TAR_NAME,
    "subtitles": SUBTITLE_NAME,
}
_SIGNATURES = {"parquet": (0, b"PAR1"), "workbook": (0, b"PK\x03\x04"), "tar": (257, b"ustar")}


class Detected(NamedTuple):
    """A name in `READERS`, the paths to give that reader, and the shards that should be among them."""

    format: str
    paths: Sequence[Location]
    missing: Sequence[Location] = ()


def is_corpus_name(name: str) -> bool:
    """Whether a file's name is that of a manifest, a workbook, a shard or subtitles."""
    return bool(_MANIFEST_NAME.search(name) or _OTHER_LISTING_NAME.match(name) or _set_format(name))


def detect(path: Location, options: ReadOptions) -> Detected:
    if path.is_dir():
        return _folder(path, options)
    if path.exists():
        return _file(path, options)
    if (picked := WITH_SHEET.fullmatch(path.name)) and (path.parent / picked["file"]).exists():
        return Detected("workbook", [path])
    named = expand_pattern(path)
    matches, missing = _present_and_missing(named) if is_range(path) else (named, [])
    if not matches:
        remote = ", or no permission to read it" if isinstance(path, RemotePath) else ""
        raise CorpusError(f"{path}: no such file or folder{remote}.")
    found = _pattern(path, matches)
    if not is_range(path):
        gaps = find_missing(found.paths, RECORD_NUMBER if found.format == "tfrecord" else SHARD_NUMBER)
        missing = [
            gap for gap in gaps if fnmatch.fnmatch(gap.name, path.name) and found.format != "subtitles"
        ]
    return found._replace(missing=missing)


def _present_and_missing(shards: list[Location]) -> tuple[list[Location], list[Location]]:
    return [shard for shard in shards if shard.exists()], [shard for shard in shards if not shard.exists()]


def _pattern(path: Location, matches: list[Location]) -> Detected:
    if records := _tfrecords(matches):
        return Detected("tfrecord", records)
    formats = sorted({_set_format(match.name) for match in matches} - {""})
    if len(formats) != 1:
        raise CorpusError(
            f"{path}: a pattern must pick files of one kind: TFRecords, Parquet, tar or subtitles. "
            "Otherwise, name one manifest or folder."
        )
    return _set([match for match in matches if _set_format(match.name)])


def _file(path: Location, options: ReadOptions) -> Detected:
    if _set_format(path.name):
        return _set([path])
    if compression_of(path):
        return Detected("tfrecord", [path])
    if path.name in ("wav.scp", "text", "segments") and (path.parent / "wav.scp").exists():
        return Detected("kaldi", [path.parent])
    if is_audio_name(path.name):
        raise CorpusError(
            f"{path}: is a recording, not a corpus. Give a manifest that lists it, or its folder."
        )
    with open_bytes(path) as file:
        head = file.read(512)
    for name, (position, signature) in _SIGNATURES.items():
        if head.startswith(signature, position):
            return Detected(name, [path])
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise CorpusError(f"{path}: is an older or encrypted Office file. Save the sheet as .xlsx or CSV.")
    if is_json(path, options.encoding):
        return Detected(_json_format(path, options) or "jsonl", [path])
    if shards := _listed_shards(path, options):
        present, missing = _present_and_missing(shards)
        if not present:
            raise CorpusError(f"{path}: none of the shards that it lists exists, such as {missing[0]}.")
        return Detected("tar", present, missing)
    return Detected("ljspeech" if is_ljspeech(path, options.encoding) else "table", [path])


def _json_format(path: Location, options: ReadOptions) -> str | None:
    for place, row in itertools.islice(read_objects(path, options.encoding), MAX_TITLE_LINES):
        if isinstance(row, RowError):
            continue
        if "supervisions" in row or "tracks" in row:
            return "lhotse"
        if nemo_tarred.is_tarred(path, row):
            return "nemo_tarred"
        if "audio" in assign_roles(list(row), options.columns, place):
            return "jsonl"
        if "sources" in row or ("recording_id" in row and {"duration", "channel"} & row.keys()):
            return "lhotse_supervisions"
        first = next(iter(row.values()), None)
        if isinstance(first, dict) and "audio" in assign_roles(list(first), options.columns, place):
            return "speechbrain"
    return None


def _listed_shards(path: Location, options: ReadOptions) -> list[Location]:
    """The tar files in a list of them, such as WeNet's; none if the file is something else."""
    lines = (line.strip() for _, line in read_lines(path, encoding=options.encoding) if line.strip())
    first = next(lines, "")
    if not TAR_NAME.search(first):
        return []
    locator = recipe_locator(path.parent, options.downloads)
    try:
        found = [locator.find(line) for line in [first, *lines]]
    except RowError as error:
        raise CorpusError(f"{path}: {error}.") from error
    return [each.file if isinstance(each, RemoteAudio) else Path(each.path) for each in found]


def _set_format(name: str) -> str:
    return next((key for key, pattern in _SET_NAMES.items() if pattern.search(name)), "")


def _set(paths: list[Location]) -> Detected:
    name = _set_format(paths[0].name)
    is_nemo = name == "tar" and (paths[0].parent / nemo_tarred.MANIFEST).exists()
    return Detected("nemo_tarred" if is_nemo else name, paths)


def _tfrecords(paths: list[Location]) -> list[Location]:
    """The TFRecord files, and damaged ones that are named like them, to be reported."""
    candidates = [path for path in paths if not is_audio_name(path.name) and not is_corpus_name(path.name)]
    shards = set(filter(compression_of, candidates))
    sets = {RECORD_NUMBER.sub("*", path.name) for path in shards}
    return [
        path
        for path in candidates
        if path in shards or (RECORD_NUMBER.sub("*", path.name) in sets and not _is_empty_shard(path))
    ]


def _is_empty_shard(path: Location) -> bool:
    # It is 0 bytes long, or up to 32 and its name when compressed.
    return Path(path).stat().st_size <= 32 + len(path.name)


def _folder(folder: Location, options: ReadOptions) -> Detected:
    if isinstance(folder, Path) and is_prepared(folder):
        return Detected("prepared", [folder])
    if (folder / UNFINISHED).is_dir():
        raise DataError(f"{folder}: preparing has not finished. Run the same `asrkit prepare` again.")
    names = file_names(folder)
    if isinstance(folder, RemotePath) and MANIFEST in names:
        raise CorpusError(
            f"{folder}: prepared shards are read at random, so they must be local. Copy them here."
        )
    if "wav.scp" in names:
        return Detected("kaldi", [folder])
    manifests = [name for name in names if _MANIFEST_NAME.search(name)]
    if metadata := [name for name in manifests if name.lower().startswith("metadata.")]:
        return detect(folder / _only(folder, metadata), options)
    if shards := _tfrecords([folder / name for name in names if not name.lower().endswith(".txt")]):
        sets = sorted({RECORD_NUMBER.sub("*", shard.name) for shard in shards})
        _only(folder, sets if any("*" in name for name in sets) else [shard.name for shard in shards])
        return Detected("tfrecord", shards, find_missing(shards, RECORD_NUMBER))
    found = _tree(folder, manifests, options)
    if found.paths == [folder] and options.transcripts:
        refuse_mixed_splits(folder)
    return found


def _tree(folder: Location, manifests: list[str], options: ReadOptions) -> Detected:
    """A folder that its own files do not give away."""
    inner, listings, paired, unpaired, has_subtitles = [], [], 0, 0, False
    shard_sets: dict[str, list[Location]] = defaultdict(list)
    for place, files in walk(folder):
        prefix = _prefix(place, folder)
        if any(name.endswith(".trans.txt") for name in files):
            return Detected("librispeech", [folder])
        if prefix and {"wav.scp", "metadata.csv", "metadata.jsonl"}.intersection(files):
            inner.append(prefix.rstrip("/"))
        transcripts = list(pair_transcripts(files).values())
        unpaired += transcripts.count(None)
        paired += len(transcripts) - transcripts.count(None)
        if paired > unpaired:
            return Detected("sidecar", [folder])
        for name in files:
            if SUBTITLE_NAME.search(name):
                has_subtitles = True
            elif _set_format(name):
                shard_sets[prefix + SHARD_NUMBER.sub("*", name)].append(place / name)
            elif not prefix and _OTHER_LISTING_NAME.match(name):
                listings.append(name)

    # Lhotse's recordings go with their supervisions, and other formats come with JSON that describes them.
    manifests = [name for name in manifests if not _has_supervisions(name, manifests)]
    if shard_sets or has_subtitles or listings or not options.transcripts:
        manifests = [name for name in manifests if not _is_description(folder / name, options)]
    if manifests or inner:
        return detect(folder / _only(folder, manifests or inner), options)
    if paired:
        return Detected("sidecar", [folder])
    if listings:
        return detect(folder / _only(folder, listings), options)
    if has_subtitles:
        return Detected("subtitles", [folder])
    if unpaired and not options.transcripts:
        return Detected("sidecar", [folder])
    if shard_sets:
        shards = shard_sets[_only(folder, list(shard_sets))]
        return _set(shards)._replace(missing=find_missing(shards, SHARD_NUMBER))
    found = f"has {unpaired:,} audio files but no transcripts" if unpaired else "holds no corpus"
    raise CorpusError(
        f"{folder}: {found}. Give a manifest, or put a .txt, .srt or .vtt file beside each audio file. "
        f"{OWN_LAYOUT_HINT}."
    )


def _prefix(place: Location, root: Location) -> str:
    """The path from `root` down to `place`, with a slash after each name."""
    return f"{_prefix(place.parent, root)}{place.name}/" if len(str(place)) > len(str(root)) else ""


def _has_supervisions(name: str, names: list[str]) -> bool:
    return "recordings" in name and name.replace("recordings", "supervisions") in names


def _is_description(path: Location, options: ReadOptions) -> bool:
    return path.name.endswith(".json") and _json_format(path, options) is None


def _only(folder: Location, names: list[str]) -> str:
    if len(names) > 1:
        listed = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
        raise CorpusError(
            f"{folder}: could mean several corpora ({listed}). Name one, as in {folder / names[0]}."
        )
    return names[0]
