"""Kaldi data folders: wav.scp and text, with the other files where they exist."""

import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from asrkit._textfiles import read_lines
from asrkit.corpora._commands import mixes_channels, read_command
from asrkit.corpora._index import DiskIndex
from asrkit.corpora._paths import Locator, recipe_locator
from asrkit.corpora._reader import Reader
from asrkit.corpora._remote import Location
from asrkit.corpora._sources import Recording, probe_if_readable
from asrkit.corpora._times import seconds
from asrkit.corpora._utterance import Entry, RowError, Utterance
from asrkit.errors import CorpusError
from asrkit.shards import fold

_FILES = ("text", "wav.scp", "segments", "utt2spk", "utt2lang", "reco2file_and_channel")
_SIDES = {"A": 0, "B": 1, "1": 0, "2": 1}


class _Segment(NamedTuple):
    recording: str
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None


class _KeyedFile:
    """Lines of `key value`, in any order. A missing file has none."""

    def __init__(self, path: Location, encoding: str | None) -> None:
        self.path, self.exists, self._index = path, path.exists(), DiskIndex()
        for number, line in read_lines(path, encoding=encoding) if self.exists else ():
            if line.strip():
                key, *rest = line.split(maxsplit=1)
                key, value = fold(key), "".join(rest).strip()
                if not self._index.add(key, [value, number]) and self.get(key) != value:
                    _, first = self._index.get(key)
                    raise CorpusError(
                        f"{path}, line {number}: {key} has another value on line {first}. Keep one of them."
                    )

    def get(self, key: str) -> str | None:
        value, _ = self._index.get(key) or (None, 0)
        return value

    def places(self) -> Iterator[tuple[str, str]]:
        return ((key, f"{self.path}, line {number}") for key, (_, number) in self._index.items())

    @functools.cached_property
    def repeated_values(self) -> frozenset[int]:
        """The hashes of the values that several keys have."""
        counts = Counter(hash(value) for _, (value, _) in self._index.items())
        return frozenset(value for value, count in counts.items() if count > 1)

    def close(self) -> None:
        self._index.close()


class KaldiReader(Reader):
    def entries(self) -> Iterator[Entry]:
        if self.options.transcripts and not (self.path / "text").exists():
            raise CorpusError(
                f"{self.path}: has a wav.scp but no file called `text`, so it has no transcripts."
            )
        locator = recipe_locator(self.path, self.options.downloads)
        with ExitStack() as stack:
            files = {
                name: stack.enter_context(closing(_KeyedFile(self.path / name, self.options.encoding)))
                for name in _FILES
            }
            for name, place in files["text"].places():
                yield _entry(name, place, files, locator)
            for name, place in files["segments" if files["segments"].exists else "wav.scp"].places():
                if files["text"].get(name) is not None:
                    continue
                if self.options.transcripts:
                    yield RowError("has no transcript in `text`").problem(name, place)
                else:
                    yield _entry(name, place, files, locator)


def _entry(name: str, place: str, files: dict[str, _KeyedFile], locator: Locator) -> Entry:
    try:
        segment = _segment(files["segments"].get(name)) if files["segments"].exists else _Segment(name)
        audio = _audio(segment, files, locator)
    except RowError as error:
        return error.problem(name, place)
    text, speaker = files["text"].get(name) or "", files["utt2spk"].get(name) or ""
    return Utterance(name, text, audio, speaker, place, files["utt2lang"].get(name))


def _segment(line: str | None) -> _Segment:
    if line is None:
        raise RowError("`segments` has no line for it")
    if not (fields := re.fullmatch(r"(\S+)\s+(\S+)\s+(\S+)(?:\s+([0-9]{1,3}))?", line)):
        raise RowError(f"its segment, {line[:80]!r}, is not `recording start end`")
    recording, start, end, channel = fields.groups()
    offset = seconds(start, "start")
    duration = None if re.fullmatch(r"-1(\.0*)?", end) else seconds(end, "end") - offset
    if duration is not None and duration <= 0:
        raise RowError(f"its segment ends at {end} s, which is not after its start at {start} s")
    return _Segment(fold(recording), offset, duration, int(channel) if channel else None)


def _audio(segment: _Segment, files: dict[str, _KeyedFile], locator: Locator) -> Recording:
    if not (written := files["wav.scp"].get(segment.recording)):
        raise RowError(f"wav.scp has no recording {segment.recording}")
    if re.search(r"\.ark:\d+$", written):
        raise RowError(f"{written} is inside a Kaldi archive. Write it out with `wav-copy`")
    path, picked = read_command(written) if written.endswith("|") else (written, None)
    whole, channel = locator.find(path), segment.channel if picked is None else picked
    if channel is None and not mixes_channels(written):
        side = files["reco2file_and_channel"].get(segment.recording)
        channel = _channel(whole, side, is_shared=hash(written) in files["wav.scp"].repeated_values)
    return dataclasses.replace(whole, offset=segment.offset, duration=segment.duration, channel=channel)


def _channel(audio: Recording, file_and_side: str | None, *, is_shared: bool) -> int | None:
    """The side of a call, where wav.scp gives the whole file. Recipes also name sides for mono files."""
    if not (file_and_side or is_shared):
        return 0  # As in Kaldi.
    if not (info := probe_if_readable(audio)) or info.channels == 1:
        return None
    if not file_and_side:
        raise RowError(
            f"its recording shares the {info.channels} channels of {audio.path} with another. Give each "
            "its side in `reco2file_and_channel`, or its channel in wav.scp: `sox a.wav -t wav - remix 1 |`"
        )
    if (side := file_and_side.split()[-1].upper()) not in _SIDES:
        raise RowError(f"its side in `reco2file_and_channel`, {side[:40]!r}, is not A or B")
    return _SIDES[side]
