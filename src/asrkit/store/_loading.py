"""Finding a model: a model folder, a run folder or a published checkpoint."""

import dataclasses
import os
from pathlib import Path

from asrkit._files import surviving_folder
from asrkit.errors import AsrkitError, ModelError
from asrkit.models import SpeechModel
from asrkit.store._folder import SETTINGS, StoredModel, assign_weights, read_folder
from asrkit.store._hub import fetch_settings, is_hub_id
from asrkit.store._published import CONFIG, Checkpoint
from asrkit.store._spec import build_model
from asrkit.store._wav2vec2 import read_wav2vec2
from asrkit.store._whisper import read_whisper
from asrkit.store._whisper_prompt import with_whisper_options
from asrkit.text import Tokenizer

_READERS = {"whisper": read_whisper, "wav2vec2": read_wav2vec2}


def load_model(
    source: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    short_context: bool | None = None,
    language: str | None = None,
    task: str | None = None,
) -> tuple[SpeechModel, Tokenizer]:
    """The model and the tokenizer of a model folder, a run folder, or a Hugging Face id or folder.

    The last three options are Whisper's. Each is by default as the model was saved.

    Args:
        trust_code: Allow importing the user's encoder class that the folder names.
        short_context: Attend to each utterance's own length, not to 30 s. It needs fine-tuning that way.
        language: A code such as "en", or "auto" to detect each utterance's.
        task: "transcribe", or "translate" into English.
    """
    stored = read_model(
        source, trust_code=trust_code, short_context=short_context, language=language, task=task
    )
    model = build_model(stored.spec)
    model.longest_seconds = stored.longest_seconds
    assign_weights(model, stored.weights, source)
    return model, stored.tokenizer


def read_model(
    source: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    short_context: bool | None = None,
    language: str | None = None,
    task: str | None = None,
) -> StoredModel:
    stored = _find_and_read(os.fspath(source))
    custom = [part.get("path") for part in stored.spec.values() if part["type"] == "custom"]
    if custom and not trust_code:
        raise ModelError(
            f"{source} names the class {custom[0]}, and importing it runs its code. If you trust it, pass "
            "--trust-code (in Python, trust_code=True; in a config, trust_code: true)."
        )
    spec = with_whisper_options(
        stored.spec, source, short_context=short_context, language=language, task=task
    )
    return dataclasses.replace(stored, spec=spec)


def _find_and_read(source: str) -> StoredModel:
    path = Path(source).expanduser()
    for folder in path, surviving_folder(path / "model"):
        if (folder / SETTINGS).is_file():
            return read_folder(folder)
    if (path / CONFIG).is_file():
        return _read_published(Checkpoint(path))
    if (path / "config.yaml").is_file():
        raise ModelError(f"The run in {path} has no model/ yet. It appears at the first evaluation.")
    if is_hub_id(source):
        return _read_published(Checkpoint(fetch_settings(source), source))
    state = f"It holds neither {SETTINGS} nor {CONFIG}" if path.is_dir() else "There is no such folder"
    raise ModelError(
        f"{source} is not a model folder or a run folder. {state}. Check the path, or give a Hugging Face id "
        "such as openai/whisper-tiny."
    )


def _read_published(checkpoint: Checkpoint) -> StoredModel:
    kind = str(checkpoint.config.get("model_type"))
    if kind not in _READERS:
        raise ModelError(
            f"{checkpoint.name} has the model_type {kind!r}, an architecture that asrkit cannot import. "
            "Use a Whisper or a wav2vec 2.0 CTC model."
        )
    try:
        stored = _READERS[kind](checkpoint)
    except AsrkitError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        cause = f"its settings lack {error}" if isinstance(error, KeyError) else str(error)
        raise ModelError(
            f"{checkpoint.name} cannot be imported: {cause}. Copy or download it again."
        ) from error
    if stored.tokenizer.vocab_size != checkpoint.config["vocab_size"]:
        raise ModelError(
            f"The tokenizer of {checkpoint.name} has {stored.tokenizer.vocab_size} tokens, but the model has "
            f"{checkpoint.config['vocab_size']}. Use the tokenizer that it was trained with."
        )
    return stored
