"""A folder that `asrkit prepare` wrote, read as a corpus."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from asrkit.audio import AudioInfo, conform_audio
from asrkit.corpora._reader import Reader, ReadOptions
from asrkit.corpora._remote import Location
from asrkit.corpora._utterance import Entry, Utterance
from asrkit.errors import AudioError, DataError
from asrkit.shards import Shards


@dataclass(frozen=True, slots=True)
class PreparedAudio:
    path: str
    index: int
    fingerprint: str
    shards: Shards = field(repr=False, compare=False)
    offset: ClassVar[float] = 0.0
    duration: ClassVar[None] = None
    channel: ClassVar[None] = None

    def load(self, sample_rate: int) -> np.ndarray:
        try:
            samples = self.shards.audio(self.index)
        except DataError as error:
            raise AudioError(str(error)) from error
        return conform_audio(samples, self.shards.sample_rate, sample_rate=sample_rate)

    def probe(self) -> AudioInfo:
        rate, frames = self.shards.sample_rate, int(self.shards.samples[self.index])
        return AudioInfo(rate, 1, frames, frames / rate)


class PreparedReader(Reader):
    def __init__(self, paths: Sequence[Location], options: ReadOptions) -> None:
        super().__init__(paths, options)
        self._shards = Shards(self.path)

    def entries(self) -> Iterator[Entry]:
        """Its utterances, then the entries that could not be read when it was prepared."""
        yield from prepared_utterances(self._shards)
        yield from self._shards.problems


def prepared_utterances(shards: Shards) -> Iterator[Utterance]:
    rows = zip(shards.ids, shards.texts, shards.speakers, shards.languages, strict=True)
    for index, (name, text, speaker, language) in enumerate(rows):
        audio = PreparedAudio(str(shards.file(index)), index, shards.fingerprint, shards)
        yield Utterance(name, text, audio, speaker, f"{shards.path}, utterance {index + 1}", language)
