"""From a model's name to a recogniser."""

import os
from pathlib import Path
from typing import Any

from asrkit.inference._export_backend import open_export
from asrkit.inference._manifest import apparent_format
from asrkit.inference._recognizer import Recognizer
from asrkit.store import load_model


def load(
    model: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    head: str | None = None,
    language: str | None = None,
    task: str | None = None,
    short_context: bool | None = None,
    **options: Any,
) -> Recognizer:
    """A recogniser for a model folder, a run folder, a Hugging Face id or an export.

    Args:
        trust_code: Allow importing the user's encoder class that the folder names.
        head: "transducer", "attention" or "ctc"; by default the first of these that the model has.
        language, task: For Whisper: a code such as "de", and "transcribe" or "translate".
        short_context: For Whisper: encode only the audio's own length, and not 30 s.
        options: `piece_seconds` and `batch_seconds`, as in `Recognizer`.
    """
    if apparent_format(path := Path(model).expanduser()):
        export = open_export(path, head=head, language=language, task=task, short_context=short_context)
        return Recognizer(export, export.tokenizer, **options)
    network, tokenizer = load_model(
        model, trust_code=trust_code, language=language, task=task, short_context=short_context
    )
    return Recognizer(network, tokenizer, head=head, **options)
