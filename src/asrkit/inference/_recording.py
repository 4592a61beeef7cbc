"""One recording on its way through a recogniser."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np

from asrkit._console import log
from asrkit.audio import collect_warnings, probe_audio, stream_audio
from asrkit.errors import AudioError
from asrkit.inference._transcript import Transcript, without_word_times


@dataclasses.dataclass(eq=False)
class Recording:
    """Audio at the model's rate, read lazily, and what has been learned about it so far.

    Attributes:
        name: What the log calls it. With none, its warnings are only returned.
        language: A code of the model's; "auto" until it has been detected; or `None` for no choice.
        previous: The tokens that were last heard in it.
    """

    source: Iterable[np.ndarray]
    name: str | None = None
    language: str | None = None
    previous: tuple[int, ...] = ()
    warnings: list[str] = dataclasses.field(default_factory=list)

    @classmethod
    def of_file(
        cls, path: str | os.PathLike[str], sample_rate: int, channel: int | None, track: int | None
    ) -> Self:
        def blocks() -> Iterator[np.ndarray]:
            if os.path.isfile(path) and not os.path.getsize(path):
                recording.warn("it is empty (0 bytes).")
            else:
                yield from stream_audio(path, sample_rate=sample_rate, channel=channel, track=track)

        recording = cls(blocks(), os.fspath(path))
        return recording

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


def known_seconds(path: str | os.PathLike[str], track: int | None = None) -> float:
    """A file's length, for a progress bar. A bad file counts as nothing, and is reported when it is read."""
    try:
        return probe_audio(path, track=track).seconds
    except AudioError:
        return 0.0
