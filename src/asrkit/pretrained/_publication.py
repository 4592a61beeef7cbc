"""A model in the form that the transformers package loads."""

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asrkit.errors import ModelError
from asrkit.text import Tokenizer


@dataclasses.dataclass(frozen=True)
class Publication:
    """What a family makes of a model.

    Attributes:
        files: By name, config.json among them: text, or what is to be written as JSON.
        tensors: The weights, under their published names.
        languages: Codes for the model card, if the model was set to some.
        advice: Markdown for the model card, on how to run it.
    """

    files: dict[str, Any]
    tensors: dict[str, np.ndarray]
    languages: Sequence[str] = ()
    advice: str = ""


def unpublishable(cause: str, fix: str) -> ModelError:
    return ModelError(f"This model cannot be exported for transformers: {cause}. {fix}.")


def other_formats(spec: Mapping[str, Any]) -> str:
    return "Use --format savedmodel" if "attention" in spec else "Use --format onnx, litert or savedmodel"


def require(spec: Mapping[str, Any], part: str, **supported: Any) -> None:
    """Refuse a setting that the class in transformers does not have."""
    for key, value in supported.items():
        if spec[part].get(key, value) != value:
            cause = f"its {part} has {key}={spec[part][key]!r}, and transformers has only {value!r}"
            raise unpublishable(cause, other_formats(spec))


def tokenizer_file(tokenizer: Tokenizer, name: str) -> bytes:
    """One of the files that the tokenizer saves."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save(folder)
        return Path(folder, name).read_bytes()
