"""A tree of recordings, with a .txt beside each."""

import re
from collections.abc import Iterator

from asrkit._textfiles import read_text
from asrkit.corpora._paths import is_audio_name, walk
from asrkit.corpora._reader import Reader
from asrkit.corpora._sources import recording_at
from asrkit.corpora._utterance import Entry, Problem, RowError, Utterance, name_after
from asrkit.errors import CorpusError

_NOTES = ("readme", "license", "licence", "copying")


def text_names(names: list[str]) -> dict[str, str]:
    """The `.txt` files among `names`, under what comes before that ending."""
    return {name[: -len(".txt")]: name for name in names if name.lower().endswith(".txt")}


def pair_transcripts(names: list[str]) -> dict[str, str | None]:
    """For each audio file among `names`, its `a.txt` or `a.wav.txt`."""
    texts = text_names(names)
    return {name: texts.get(name) or texts.get(name_after(name)) for name in names if is_audio_name(name)}


class SidecarReader(Reader):
    def entries(self) -> Iterator[Entry]:
        for folder, names in walk(self.path):
            pairs = pair_transcripts(names)
            timit = {name_after(name) for name in names if name.lower().endswith(".phn")}
            for file, transcript in pairs.items():
                name, place = name_after(file), str(folder / (transcript or file))
                if transcript is None and self.options.transcripts:
                    yield RowError(f"has no {name}.txt beside it").problem(name, place)
                    continue
                try:
                    text = (
                        read_text(folder / transcript, encoding=self.options.encoding) if transcript else ""
                    )
                except CorpusError as error:
                    yield Problem(name, str(error), place)
                    continue
                if name in timit:  # Its transcripts begin with a range of samples.
                    text = re.sub(r"^\d+ \d+ ", "", text)
                yield Utterance(name, text, recording_at(folder / file), place=place)
            for file in sorted(set(names) - set(pairs.values())) if pairs else ():
                if file.lower().endswith(".txt") and name_after(file).lower() not in _NOTES:
                    yield RowError("has no audio file beside it").problem(
                        name_after(file), str(folder / file)
                    )
