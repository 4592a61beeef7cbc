"""A folder that `asrkit prepare` wrote, read as a corpus."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from asrkit.audio import AudioInfo, conform_audio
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

    def load(self, sample_rate: int) -> np.ndarray:
        try:
            samples = self.shards.audio(self.index)
        except DataError as error:
            raise AudioError(str(error)) from error
        return conform_audio(samples, self.shards.sample_rate, sample_rate=sample_rate)

    def probe(self) -> AudioInfo:
        rate, frames = self.shards.sample_rate, int(self.shards.samples[self.index])
        return AudioInfo(rate, 1, frames, frames / rate)


def read_prepared(shards: Shards) -> Iterator[Entry]:
    """Its utterances, then the entries that could not be read when it was prepared."""
    for index, (name, text, speaker) in enumerate(
        zip(shards.ids, shards.texts, shards.speakers, strict=True)
    ):
        audio = PreparedAudio(str(shards.file(index)), index, shards.fingerprint, shards)
        yield Utterance(name, text, audio, speaker, f"{shards.path}, utterance {index + 1}")
    yield from shards.problems
