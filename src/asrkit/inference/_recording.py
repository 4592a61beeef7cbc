"""One recording on its way through a recogniser."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from asrkit._console import log
from asrkit.audio import collect_warnings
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
