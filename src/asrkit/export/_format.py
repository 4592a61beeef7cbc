"""What an export format provides."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from asrkit.decoding import streaming_obstacle
from asrkit.errors import ModelError
from asrkit.export._check import Agreement
from asrkit.inference import Manifest, ModelBackend, frames_in_chunk
from asrkit.models import SpeechModel
from asrkit.text import Tokenizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The options of `export_model`, with the head chosen."""

    head: str
    int8: bool
    chunk_ms: float | None
    check: Sequence[str | os.PathLike[str]]


class Format(ABC):
    """One way to store a model for another runtime.

    Attributes:
        name: The value of `--format`.
        takes_int8: Whether it can store weights in 8 bits.
        entry_file: For a format that is a folder: the file without which no runtime opens it.
    """

    name: ClassVar[str]
    takes_int8: ClassVar[bool] = False
    entry_file: ClassVar[str | None] = None

    @property
    def is_folder(self) -> bool:
        return self.entry_file is not None

    def check_installed(self) -> None:  # noqa: B027
        """Raise ModelError if a package that writes or reads the format is missing."""

    def companions(self, path: Path) -> list[Path]:
        """The other files that an export at `path` may consist of."""
        return []

    @abstractmethod
    def export(self, model: SpeechModel, tokenizer: Tokenizer, path: Path, request: Request) -> Agreement:
        """Write the export at `path`, and compare it with `model`."""


def describe(format: str, model: SpeechModel, request: Request) -> Manifest:
    original, head = ModelBackend(model, request.head), model.heads[request.head]
    obstacle = streaming_obstacle(model, head)
    frames = model.encoder.stream_chunk
    if request.chunk_ms is not None:
        if obstacle:
            raise ModelError(f"This model cannot stream: {obstacle}. Leave out --chunk-ms.")
        frames = frames_in_chunk(request.chunk_ms, 1000 * original.frame_seconds)
    prompt = head.prompt_options()
    return Manifest(
        format=format,
        weights="int8" if request.int8 else "float32",
        head=request.head,
        language=prompt.get("language"),
        task=prompt.get("task"),
        sample_rate=original.sample_rate,
        frame_seconds=original.frame_seconds,
        max_samples=original.max_samples,
        longest_seconds=original.longest_seconds,
        has_word_times=original.has_word_times,
        chunk_samples=None if obstacle else frames * original.frame_samples,
        streaming_obstacle=obstacle,
        lookahead_samples=0 if obstacle else model.encoder.stream_lookahead * model.frontend.hop,
    )
