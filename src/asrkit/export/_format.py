"""What an export format provides."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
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
    """

    name: ClassVar[str]
    takes_int8: ClassVar[bool] = False

    def check_installed(self) -> None:  # noqa: B027
        """Raise ModelError if a package that writes or reads the format is missing."""

    @abstractmethod
    def check_target(self, path: Path) -> None:
        """Raise ModelError if an export at `path` would replace anything that asrkit did not write."""

    @abstractmethod
    def export(self, model: SpeechModel, tokenizer: Tokenizer, path: Path, request: Request) -> Agreement:
        """Write the export under another name, compare it with `model`, and only then move it to `path`."""

    def not_ours(self, path: Path) -> ModelError:
        article = "an" if self.name[0] in "aeiou" else "a"
        return ModelError(
            f"{path} exists and is not {article} {self.name} export of asrkit's. Choose another path."
        )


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
    )


def is_vacant(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def refuse_other_files(folder: Path, own: Iterable[Path]) -> None:
    """Raise ModelError if `folder` holds, at any depth, a file or a link that is not among `own`."""
    files = {path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()}
    if others := sorted(files - set(own)):
        raise ModelError(
            f"{folder} also holds {others[0].relative_to(folder)}, which would be lost. "
            "Move it, or choose another path."
        )
