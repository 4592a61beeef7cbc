"""Recordings with SRT or WebVTT beside them. Each cue becomes an utterance."""

import dataclasses
import html
import itertools
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import NamedTuple

from asrkit._textfiles import read_text
from asrkit.corpora._paths import file_names, is_audio_name, walk
from asrkit.corpora._reader import Reader
from asrkit.corpora._remote import Location
from asrkit.corpora._sources import recording_at
from asrkit.corpora._utterance import Entry, Problem, RowError, Utterance, name_after
from asrkit.errors import CorpusError

SUBTITLE_NAME = re.compile(r"\.(?:srt|vtt)$", re.IGNORECASE)
_LANGUAGE = re.compile(r"\.([a-z]{2,3}(?:[-_][A-Za-z]{2,4})?)$")
# Styles, positions, voices and word times. Markers such as <unk> are text.
_MARKUP = re.compile(
    r"<rt>.*?</rt>|</?(?:[bisucv]|font|span|lang|ruby)(?:[ .][^>]*)?>|<[\d:.]+>|\{\\[^}]*\}", re.IGNORECASE
)
_VOICE = re.compile(r"<v(?:\.[^ >]+)? ([^>]+)>")
_TIMING = re.compile(r"-->|\d:\d\d[,.]\d+\W+\d+:\d\d")


class _Cue(NamedTuple):
    start: float
    end: float
    content: str
    name: str = ""

    @property
    def text(self) -> str:
        return html.unescape(_MARKUP.sub("", re.sub(r"<br ?/?>|\\N", " ", self.content)))


def is_media_name(name: str) -> bool:
    return is_audio_name(name) or name.lower().endswith((".mkv", ".mov"))


def recording_names(names: list[str]) -> dict[str, str]:
    """The recordings, under their names with and without the extension. Lossless wins, then other audio."""
    media = filter(is_media_name, names)
    ranked = sorted(media, key=lambda name: (is_audio_name(name), name.lower().endswith((".wav", ".flac"))))
    return {key: name for name in ranked for key in (name_after(name), name)}


def subtitled_name(name: str, recordings: Container[str]) -> tuple[str, str | None]:
    """The name of the recording that a subtitle file belongs to, and the language in `talk.en.srt`."""
    stem = name_after(name)
    tagged = None if stem in recordings else _LANGUAGE.search(stem)
    return (stem[: tagged.start()], tagged[1]) if tagged else (stem, None)


class SubtitlesReader(Reader):
    """Its paths are a folder, or subtitle files."""

    def entries(self) -> Iterator[Entry]:
        if self.path.is_dir():
            for folder, names in walk(self.path):
                subtitles = [name for name in names if SUBTITLE_NAME.search(name)]
                yield from self._folder_entries(folder, names, subtitles, report_audio=True)
            return
        for folder, paths in itertools.groupby(self.paths, lambda path: path.parent):
            yield from self._folder_entries(folder, file_names(folder), [path.name for path in paths])

    def _folder_entries(
        self, folder: Location, names: list[str], subtitles: list[str], *, report_audio: bool = False
    ) -> Iterator[Entry]:
        recordings = recording_names(names)
        paired: dict[str, list[tuple[str, str | None]]] = defaultdict(list)
        for name in subtitles:
            stem, language = subtitled_name(name, recordings)
            if recording := recordings.get(stem):
                paired[recording].append((name, language))
            else:
                yield RowError("has no recording of the same name beside it").problem(
                    name_after(name), str(folder / name)
                )
        for recording, files in paired.items():
            (name, language), *others = files
            if others:
                pattern = folder / f"*{name.removeprefix(name_after(recording))}"
                listed = ", ".join(name for name, _ in files)
                raise CorpusError(
                    f"{folder / recording}: has several subtitle files ({listed}). "
                    f"Pick some with a pattern, as in '{pattern}'."
                )
            yield from self._file_entries(folder / name, folder / recording, language)
        covered = set(map(name_after, paired))
        for name in filter(is_audio_name, names) if report_audio else ():
            if name_after(name) not in covered:
                yield RowError("has no .srt or .vtt beside it").problem(name_after(name), str(folder / name))

    def _file_entries(self, path: Location, recording: Location, language: str | None) -> Iterator[Entry]:
        stem, whole = name_after(recording.name), recording_at(recording)
        try:
            cues = _read_cues(path, self.options.encoding)
        except CorpusError as error:
            yield Problem(stem, str(error), str(path))
            return
        for number, cue in enumerate(cues, 1):
            name, place = cue.name or stem, f"{path}, cue {number}"
            voices = set(_VOICE.findall(cue.content))
            if _TIMING.search(cue.content):
                yield RowError("runs into a cue whose times cannot be read. Correct them").problem(
                    name, place
                )
            elif cue.end <= cue.start:
                fault = f"ends at {cue.end:g} s, which is not after its start at {cue.start:g} s"
                yield RowError(fault).problem(name, place)
            elif cue.text.strip():
                audio = dataclasses.replace(whole, offset=cue.start, duration=cue.end - cue.start)
                speaker = voices.pop() if len(voices) == 1 else ""
                yield Utterance(name, cue.text, audio, speaker, place, language)


def read_cue_texts(path: Location, encoding: str | None) -> list[str]:
    return [cue.text for cue in _read_cues(path, encoding)]


def _read_cues(path: Location, encoding: str | None) -> list[_Cue]:
    lines = read_text(path, encoding=encoding).strip().split("\n")
    text = "".join(line.strip() + "\n" for line in lines)
    # YouTube's automatic captions roll: each shows the line before it again, and times only the new words.
    if re.search(r"^[^<\n]+\n[^<\n]+<[\d:.]+><c>", re.sub(r".*-->.*", "", text), re.MULTILINE):
        raise CorpusError(f"{path}: its cues repeat the line before them. Give subtitles that do not roll.")
    cues = _parse_vtt(path, text) if text.startswith("WEBVTT") else _parse_srt(path, text)
    if not cues:
        raise CorpusError(f"{path}: has no cues.")
    return cues


def _parse_srt(path: Location, text: str) -> list[_Cue]:
    import srt

    # Players disagree on whether ,5 is half a second or five milliseconds.
    for timing in re.findall(r"^[\d:,. ]+-->.*", text, re.MULTILINE):
        if any(len(digits) != 3 and int(digits) for digits in re.findall(r"\d+:\d+:\d+[,.:](\d+)", timing)):
            raise CorpusError(f"{path}: {timing[:60]!r} is ambiguous. Write milliseconds with three digits.")
    try:
        return [
            _Cue(cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in srt.parse(text)
        ]
    except srt.SRTParseError as error:
        line = text.count("\n", 0, error.expected_start) + 1
        raise CorpusError(
            f"{path}, line {line}: {error.unmatched_content[:60]!r} is not an SRT cue."
        ) from error


def _parse_vtt(path: Location, text: str) -> list[_Cue]:
    import webvtt

    try:
        captions = webvtt.from_string(text, strict=True)
    except (webvtt.errors.MalformedCaptionError, webvtt.errors.MalformedFileError) as error:
        raise CorpusError(f"{path}: is not valid WebVTT ({str(error)[:200]}).") from error
    return [
        _Cue(
            caption.start_time.in_milliseconds() / 1000,
            caption.end_time.in_milliseconds() / 1000,
            caption.raw_text,
            re.sub(r"^\d+$", "", caption.identifier or ""),  # Counters repeat in each file.
        )
        for caption in captions.captions
    ]
