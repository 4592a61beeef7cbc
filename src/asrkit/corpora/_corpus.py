"""Detect a corpus's format and read it."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from asrkit._textfiles import read_lines
from asrkit.corpora._utterance import AudioFile, Entry, Utterance, name_after
from asrkit.errors import CorpusError


class Corpus:
    def __init__(self, source: str, path: Path) -> None:
        self.source, self._path = source, path
        self.format = "librispeech" if path.is_dir() else "jsonl"

    def entries(self) -> Iterator[Entry]:
        if self._path.is_dir():
            for file in sorted(self._path.rglob("*.trans.txt")):
                for _, line in read_lines(file):
                    name, _, text = line.partition(" ")
                    yield Utterance(
                        name, text, AudioFile(str(file.parent / f"{name}.flac")), name.split("-")[0]
                    )
            return
        for _, line in read_lines(self._path):
            if line.strip():
                row = json.loads(line)
                path = str(self._path.parent / row["audio_filepath"])
                audio = (
                    AudioFile(path, row["offset"], row.get("duration"))
                    if "offset" in row
                    else AudioFile(path)
                )
                yield Utterance(
                    row.get("id") or name_after(path), row["text"], audio, str(row.get("speaker", ""))
                )

    def __iter__(self) -> Iterator[Utterance]:
        return (entry for entry in self.entries() if isinstance(entry, Utterance))


def read_corpus(
    source: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    hours: float | None = None,
    speakers: int | None = None,
    seed: int = 0,
) -> Corpus:
    path = Path(source).absolute()
    if not path.exists():
        raise CorpusError(f"{source}: no such file or folder.")
    return Corpus(os.fspath(source), path)
