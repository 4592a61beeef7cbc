"""Whole recordings that are no corpus yet, each with any transcript that lies beside it."""

import functools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from asrkit._textfiles import read_text
from asrkit.corpora._cues import read_cues
from asrkit.corpora._formats.sidecar import text_names
from asrkit.corpora._formats.subtitles import (
    SUBTITLE_NAME,
    is_media_name,
    recording_names,
    subtitled_name,
)
from asrkit.corpora._paths import file_names, walk
from asrkit.corpora._utterance import name_after
from asrkit.errors import CorpusError


@dataclass(frozen=True)
class WholeRecording:
    """`name` is its path within the folder that was given, without the extension."""

    name: str
    audio: Path
    transcripts: tuple[Path, ...]

    def read_transcript(self, encoding: str | None) -> str | None:
        """Its words, with a subtitle's cues a line each; None if it has no transcript."""
        if not self.transcripts:
            return None
        path, *others = self.transcripts
        if others:
            listed = ", ".join(each.name for each in self.transcripts)
            raise CorpusError(f"{self.audio}: has several subtitle files ({listed}). Keep one beside it.")
        if SUBTITLE_NAME.search(path.name):
            return "\n".join(cue.text for cue in read_cues(path, encoding))
        return read_text(path, encoding=encoding)


def find_recordings(
    sources: Iterable[str | os.PathLike[str]], transcripts: bool = True
) -> list[WholeRecording]:
    """The named files and the recordings in the folders, each once. A `.txt` wins over subtitles."""
    beside = functools.lru_cache(maxsize=16)(_Transcripts)
    found: dict[Path, WholeRecording] = {}
    for source in sources:
        named = list(_named_files(Path(os.path.abspath(os.path.expanduser(source)))))
        if not named:
            raise CorpusError(
                f"{source}: holds no recordings. A file with an unusual extension must be named itself."
            )
        for name, path in named:
            files = beside(path.parent).of(path.name) if transcripts else []
            found.setdefault(path, WholeRecording(name, path, tuple(path.with_name(file) for file in files)))
    if not found:
        raise CorpusError("No recordings were given. Name files or folders.")
    return list(found.values())


def _named_files(source: Path) -> Iterator[tuple[str, Path]]:
    if not os.path.exists(source):
        raise CorpusError(f"{source}: no such file or folder.")
    if not source.is_dir():
        yield source.stem, source
        return
    for folder, names in walk(source):
        for path in (Path(folder, name) for name in names if is_media_name(name)):
            yield path.relative_to(source).with_suffix("").as_posix(), path


class _Transcripts:
    """Those of one folder."""

    def __init__(self, folder: Path) -> None:
        names = file_names(folder)
        self._texts = text_names(names)
        self._subtitles: dict[str, list[str]] = {}
        known = recording_names(names)
        for name in filter(SUBTITLE_NAME.search, names):
            self._subtitles.setdefault(subtitled_name(name, known)[0], []).append(name)

    def of(self, recording: str) -> list[str]:
        if text := self._texts.get(recording) or self._texts.get(name_after(recording)):
            return [text]
        return self._subtitles.get(recording) or self._subtitles.get(name_after(recording), [])
