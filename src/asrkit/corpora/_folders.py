"""Corpora that are a tree of files: LibriSpeech, and audio with a .txt beside each file."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from asrkit._textfiles import read_lines, read_text
from asrkit.corpora._paths import is_audio_name, walk
from asrkit.corpora._utterance import AudioFile, Entry, Problem, RowError, Utterance, name_after
from asrkit.errors import CorpusError

_NOTES = ("readme", "license", "licence", "copying")


def read_librispeech(root: Path) -> Iterator[Entry]:
    for folder, names in walk(root):
        # Many copies are converted to WAV. Where both exist, the FLAC is the original.
        by_preference = sorted(filter(is_audio_name, names), key=lambda name: name.endswith(".flac"))
        audio = {name_after(name): name for name in by_preference}
        listed = set()
        for transcripts in (folder / name for name in names if name.endswith(".trans.txt")):
            for number, line in read_lines(transcripts):
                if fields := line.split(maxsplit=1):
                    name, text = fields[0], "".join(fields[1:])
                    listed.add(name)
                    file = AudioFile(os.path.join(folder, audio.get(name, f"{name}.flac")))
                    yield Utterance(name, text, file, name.split("-")[0], f"{transcripts}, line {number}")
        for name in sorted(audio.keys() - listed):
            yield RowError("no .trans.txt file beside it lists it").problem(name, str(folder / audio[name]))


def pair_transcripts(names: list[str]) -> dict[str, str | None]:
    """For each audio file among `names`, its `a.txt` or `a.wav.txt`."""
    texts = {name[:-4]: name for name in names if name.lower().endswith(".txt")}
    return {name: texts.get(name) or texts.get(name_after(name)) for name in names if is_audio_name(name)}


def read_sidecars(root: Path) -> Iterator[Entry]:
    for folder, names in walk(root):
        pairs = pair_transcripts(names)
        timit = {name_after(name) for name in names if name.lower().endswith(".phn")}
        for file, transcript in pairs.items():
            name, path = name_after(file), str(folder / file)
            if transcript is None:
                yield RowError(f"has no {name}.txt beside it").problem(name, path)
                continue
            place = str(folder / transcript)
            try:
                text = read_text(place)
            except CorpusError as error:
                yield Problem(name, str(error), place)
                continue
            if name in timit:  # Its transcripts begin with a range of samples.
                text = re.sub(r"^\d+ \d+ ", "", text)
            yield Utterance(name, text, AudioFile(path), place=place)
        for file in sorted(set(names) - set(pairs.values())) if pairs else ():
            if file.lower().endswith(".txt") and name_after(file).lower() not in _NOTES:
                yield RowError("has no audio file beside it").problem(name_after(file), str(folder / file))
