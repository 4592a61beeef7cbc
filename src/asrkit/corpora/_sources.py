"""Audio that is no local file: behind a URL, or inside a shard."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from asrkit.audio import AudioInfo, conform_audio, load_audio, probe_audio
from asrkit.corpora._remote import Location, RemotePath
from asrkit.corpora._times import is_already_cut
from asrkit.corpora._utterance import AudioFile
from asrkit.errors import AudioError, CorpusError


@dataclass(frozen=True, slots=True)
class RemoteAudio:
    """A recording behind a URL, or a segment of one."""

    file: RemotePath
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None

    @property
    def path(self) -> str:
        return self.file.url

    def load(self, sample_rate: int) -> np.ndarray:
        with _as_audio_error():
            return load_audio(
                os.fspath(self.file),
                sample_rate=sample_rate,
                offset=self.offset,
                duration=self.duration,
                channel=self.channel,
                name=self.path,
            )

    def probe(self) -> AudioInfo:
        with _as_audio_error():
            return probe_audio(os.fspath(self.file), name=self.path)


class Samples(NamedTuple):
    """Audio that a shard stores decoded."""

    values: np.ndarray  # [samples]
    rate: int


class Member(Protocol):
    """One recording's place in a shard. It holds no audio, and `str` names it in messages."""

    @property
    def shard(self) -> Location: ...

    def read(self) -> bytes | Samples: ...


@dataclass(frozen=True, slots=True)
class EmbeddedAudio:
    """A recording inside a shard, or a segment of one."""

    member: Member
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None

    @property
    def path(self) -> str:
        return str(self.member.shard)

    def load(self, sample_rate: int) -> np.ndarray:
        content, offset, duration = self._read(), self.offset, self.duration
        if offset and duration and is_already_cut(self._probe(content).seconds, offset, duration):
            offset, duration = 0.0, None
        if isinstance(content, bytes):
            return load_audio(
                content,
                sample_rate=sample_rate,
                offset=offset,
                duration=duration,
                channel=self.channel,
                name=str(self.member),
            )
        if offset or self.channel:
            raise AudioError(f"{self.member}: is stored as samples, so it cannot be cut by time or channel.")
        try:
            values = content.values if duration is None else content.values[: round(duration * content.rate)]
            return conform_audio(values, content.rate, sample_rate=sample_rate)
        except AudioError as error:
            raise AudioError(f"{self.member}: {error}") from error

    def probe(self) -> AudioInfo:
        return self._probe(self._read())

    def _read(self) -> bytes | Samples:
        with _as_audio_error(f"{self.member}: "):
            content = self.member.read()
        if isinstance(content, Samples) and not content.rate:
            raise AudioError(
                f"{self.member}: nothing gives the rate of its samples. Fill in its `sampling_rate`."
            )
        return content

    def _probe(self, content: bytes | Samples) -> AudioInfo:
        if isinstance(content, bytes):
            return probe_audio(content, name=str(self.member))
        return AudioInfo(content.rate, 1, len(content.values), len(content.values) / content.rate)


Recording = AudioFile | RemoteAudio | EmbeddedAudio


def recording_at(path: Location) -> Recording:
    return RemoteAudio(path) if isinstance(path, RemotePath) else AudioFile(str(path))


def probe_if_readable(audio: Recording) -> AudioInfo | None:
    try:
        return audio.probe()
    except AudioError:  # Whoever loads it reports that.
        return None


@contextmanager
def _as_audio_error(place: str = "") -> Iterator[None]:
    """A fault while loading costs one utterance, not the corpus."""
    try:
        yield
    except CorpusError as error:
        raise AudioError(f"{place}{error}") from error
