"""One recording on its way through a recogniser."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from asrkit._console import log
from asrkit.audio import collect_warnings, conform_audio, probe_audio, stream_audio
from asrkit.errors import AudioError, ConfigError
from asrkit.inference._languages import LanguageVote
from asrkit.inference._transcript import Transcript, without_word_times

AudioSource = str | os.PathLike[str] | ArrayLike

LONGEST_UTTERANCE = 45.0


@dataclasses.dataclass(eq=False)
class Recording:
    """Audio at the model's rate, read lazily, and what has been learned about it so far.

    Attributes:
        name: What the log calls it. With none, its warnings are only returned.
        language: A code of the model's; "auto" to detect it; or `None` for no choice.
        detect: Whether the voice detector hears it first. By default, if it is too long for an utterance.
        previous: The tokens that were last heard in it.
    """

    source: Iterable[np.ndarray]
    name: str | None = None
    language: str | None = None
    detect: bool | None = None
    previous: tuple[int, ...] = ()
    warnings: list[str] = dataclasses.field(default_factory=list)
    vote: LanguageVote = dataclasses.field(default_factory=LanguageVote)

    @classmethod
    def of_file(
        cls, path: str | os.PathLike[str], sample_rate: int, channel: int | None, track: int | None
    ) -> Self:
        def blocks() -> Iterator[np.ndarray]:
            if os.path.isfile(path) and not os.path.getsize(path):
                recording.warn("it is empty (0 bytes).")
            else:
                yield from stream_audio(path, sample_rate=sample_rate, channel=channel, track=track)

        recording = cls(blocks(), os.fspath(path), detect=True)
        return recording

    @classmethod
    def of_array(cls, array: ArrayLike, rate: int, sample_rate: int, **attributes: Any) -> Self:
        def blocks() -> Iterator[np.ndarray]:
            yield conform_audio(array, rate, sample_rate=sample_rate)

        return cls(blocks(), **attributes)

    def opened(self, sample_rate: int) -> tuple[Iterator[np.ndarray], bool]:
        """Its blocks, and whether they are for the voice detector."""
        blocks, opening, samples = self.blocks(), [], 0
        if self.detect is not None:
            return blocks, self.detect
        for block in blocks:
            opening.append(block)
            if (samples := samples + len(block)) > LONGEST_UTTERANCE * sample_rate:
                return itertools.chain(opening, blocks), True
        return iter(opening), False

    def blocks(self) -> Iterator[np.ndarray]:
        remaining = iter(self.source)
        while True:
            with collect_warnings() as found:  # Not around the yield, where other recordings are read.
                block = next(remaining, None)
            for warning in found:
                log.warning("%s", warning.message)
                self.warnings.append(warning.message.removeprefix(f"{self.name}: "))
            if block is None:
                return
            yield block

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        if self.name is not None:
            log.warning("%s: %s", self.name, text)

    def finished(self, transcript: Transcript, timestamps: str, language: str | None = None) -> Transcript:
        transcript = dataclasses.replace(transcript, language=language, warnings=tuple(self.warnings))
        return transcript if timestamps == "word" else without_word_times(transcript)


def open_recording(
    audio: AudioSource, rate: int | None, sample_rate: int, channel: int | None, track: int | None
) -> tuple[Recording, float]:
    """A file, or an array at `rate`, as a recording at `sample_rate`; and its seconds."""
    if isinstance(audio, str | os.PathLike):
        return Recording.of_file(audio, sample_rate, channel, track), known_seconds(audio, track)
    if rate is None:
        raise AudioError("An array of audio needs its rate, as in transcribe(array, sample_rate=16000).")
    for name, value in ("channel", channel), ("track", track):
        if value is not None:
            raise ConfigError(f"{name} is for a file. Of an array, pass that {name} alone.")
    recording = Recording.of_array(audio, rate, sample_rate, name="The audio array", detect=True)
    return recording, max(np.shape(audio), default=0) / max(rate, 1)


def known_seconds(path: str | os.PathLike[str], track: int | None = None) -> float:
    """A file's length, for a progress bar. A bad file counts as nothing, and is reported when it is read."""
    try:
        return probe_audio(path, track=track).seconds
    except AudioError:
        return 0.0
