"""LibriSpeech's tree: a .trans.txt file in each folder of audio."""

from collections.abc import Iterator

from asrkit._textfiles import read_lines
from asrkit.corpora._paths import is_audio_name, walk
from asrkit.corpora._reader import Reader
from asrkit.corpora._sources import recording_at
from asrkit.corpora._utterance import Entry, RowError, Utterance, name_after


class LibriSpeechReader(Reader):
    def entries(self) -> Iterator[Entry]:
        for folder, names in walk(self.path):
            # Many copies are converted to WAV. Where both exist, the FLAC is the original.
            by_preference = sorted(filter(is_audio_name, names), key=lambda name: name.endswith(".flac"))
            audio = {name_after(name): name for name in by_preference}
            listed = set()
            for transcripts in (folder / name for name in names if name.endswith(".trans.txt")):
                for number, line in read_lines(transcripts, encoding=self.options.encoding):
                    if line.strip():
                        name, *words = line.split()
                        listed.add(name)
                        file = recording_at(folder / audio.get(name, f"{name}.flac"))
                        speaker, _, _ = name.partition("-")
                        yield Utterance(name, " ".join(words), file, speaker, f"{transcripts}, line {number}")
            for name in sorted(audio.keys() - listed):
                yield RowError("no .trans.txt file beside it lists it").problem(
                    name, str(folder / audio[name])
                )
