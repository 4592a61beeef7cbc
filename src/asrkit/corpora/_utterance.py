"""The records that every reader yields."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from asrkit.audio import AudioInfo, load_audio, probe_audio
from asrkit.errors import AudioError
from asrkit.shards import Problem, fold


class Audio(Protocol):
    """Where an utterance's samples are. Its `repr` identifies them."""

    @property
    def path(self) -> str: ...

    @property
    def duration(self) -> float | None:
        """The seconds of a segment; None for the rest of the recording."""

    @property
    def offset(self) -> float: ...

    @property
    def channel(self) -> int | None:
        """Counted from 0; None for the average of all."""

    def load(self, sample_rate: int) -> np.ndarray: ...

    def probe(self) -> AudioInfo: ...


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A recording, or a segment of one."""

    path: str
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None

    def load(self, sample_rate: int) -> np.ndarray:
        return load_audio(
            self.path,
            sample_rate=sample_rate,
            offset=self.offset,
            duration=self.duration,
            channel=self.channel,
        )

    def probe(self) -> AudioInfo:
        return probe_audio(self.path)


@dataclass(frozen=True, slots=True)
class Utterance:
    """A transcript and the audio that it belongs to. `place` is the file and line that list it.

    `language` is what its row says, as written there: "en", "sv-SE" or "English".
    `longest_seconds` is the most that its audio may last, by the duration in its row.
    With `read_corpus(extras=True)`, `extras` has its row's other columns, and `roles` those that gave its
    speaker, language and channel or are named like a role, under the table's own names.
    """

    id: str
    text: str
    audio: Audio
    speaker: str = ""
    place: str = field(default="", compare=False)
    language: str | None = None
    longest_seconds: float | None = field(default=None, compare=False, repr=False)
    extras: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    roles: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("id", "text", "speaker"):
            object.__setattr__(self, name, fold(getattr(self, name)))
        object.__setattr__(self, "language", fold(self.language or "") or None)

    @property
    def channel(self) -> int | None:
        """The channel that its row picks, from 0; None for the average of all."""
        return self.audio.channel

    def load(self, sample_rate: int = 16000) -> np.ndarray:
        """Decode to float32 `[samples]`. Safe to call from several threads. Raises AudioError."""
        samples = self.audio.load(sample_rate)
        self.check_length(len(samples) / sample_rate)
        return samples

    def check_length(self, seconds: float) -> None:
        """Raises AudioError if its audio lasts longer than its row says. Listing opens no audio to see."""
        if self.longest_seconds is not None and seconds > self.longest_seconds:
            raise AudioError(
                f"{self.audio.path} lasts {seconds:g} s, which is more than the duration in its row. "
                "Add an `offset` of 0 to use only that much, or `--column end=` to use whole files."
            )

    def signature(self) -> str:
        """A digest that changes with any field but `place`, and with the audio file's size or time."""
        try:
            status = os.stat(self.audio.path)
            version: object = status.st_size, status.st_mtime_ns
        except (OSError, ValueError):  # `load` reports why.
            version = None
        content = repr((self.id, self.text, self.speaker, self.audio, version)) + (self.language or "")
        return hashlib.blake2b(content.encode(), digest_size=16).hexdigest()


Entry = Utterance | Problem


class RowError(Exception):
    """A fault in one entry. Readers turn it into a Problem and go on."""

    intended = False

    def problem(self, name: str, place: str) -> Problem:
        return Problem(name, f"{place}: {self}.", place, self.intended)


class RowSkipped(RowError):
    """An entry that its file does not mean to be used. It is counted, but is no damage."""

    intended = True


def name_after(path: str) -> str:
    """The id of an utterance that has none: its audio file's name, without the extension."""
    return os.path.splitext(path.replace("\\", "/").rpartition("/")[2])[0]
