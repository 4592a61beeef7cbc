"""Recordings with SRT or WebVTT beside them. Each cue becomes an utterance."""

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Container, Iterator

from asrkit.corpora._cues import read_cues
from asrkit.corpora._paths import file_names, is_audio_name, walk
from asrkit.corpora._reader import Reader
from asrkit.corpora._remote import Location
from asrkit.corpora._sources import recording_at
from asrkit.corpora._utterance import Entry, Problem, RowError, Utterance, name_after
from asrkit.errors import CorpusError

SUBTITLE_NAME = re.compile(r"\.(?:srt|vtt)$", re.IGNORECASE)
_LANGUAGE = re.compile(r"\.([a-z]{2,3}(?:[-_][A-Za-z]{2,4})?)$")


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
                yield from self._file_entries(folder / name, None, language)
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
        for name in filter(is_media_name, names) if report_audio else ():
            if name_after(name) not in covered:
                yield RowError("has no .srt or .vtt beside it").problem(name_after(name), str(folder / name))

    def _file_entries(
        self, path: Location, recording: Location | None, language: str | None
    ) -> Iterator[Entry]:
        stem = name_after((recording or path).name)
        try:
            cues = read_cues(path, self.options.encoding)
        except CorpusError as error:
            yield Problem(stem, str(error), str(path))
            return
        for cue in cues:
            name, place = cue.name or stem, f"{path}, line {cue.line}"
            if recording is None:
                yield RowError("has no recording of the same name beside it").problem(name, str(path))
            elif cue.fault:
                yield RowError(cue.fault).problem(name, place)
            elif cue.text.strip():
                audio = dataclasses.replace(
                    recording_at(recording), offset=cue.start, duration=cue.end - cue.start
                )
                yield Utterance(name, cue.text, audio, cue.speaker, place, language)
