"""Finding a model: a model folder, a run folder or a published checkpoint."""

import os
from pathlib import Path

from asrkit._files import surviving_folder
from asrkit.errors import ModelError
from asrkit.models import SpeechModel
from asrkit.store._folder import SETTINGS, StoredModel, assign_weights, read_folder
from asrkit.store._spec import build_model
from asrkit.text import Tokenizer


def load_model(source: str | os.PathLike[str], *, trust_code: bool = False) -> tuple[SpeechModel, Tokenizer]:
    """The model and the tokenizer of a model folder, a run folder or a Hugging Face id.

    Args:
        trust_code: Allow importing the user's encoder class that the folder names.
    """
    stored = read_model(source, trust_code=trust_code)
    model = build_model(stored.spec)
    assign_weights(model, stored.weights, source)
    return model, stored.tokenizer


def read_model(source: str | os.PathLike[str], *, trust_code: bool = False) -> StoredModel:
    path = Path(source).expanduser()
    folder = next((f for f in (path, surviving_folder(path / "model")) if (f / SETTINGS).is_file()), None)
    if folder is None:
        if (path / "config.yaml").is_file():
            raise ModelError(f"The run in {path} has no model/ yet. It appears at the first evaluation.")
        raise ModelError(f"{source} is not a model folder or a run folder.")
    stored = read_folder(folder)
    custom = [part.get("path") for part in stored.spec.values() if part["type"] == "custom"]
    if custom and not trust_code:
        raise ModelError(
            f"{folder} names the class {custom[0]}, and importing it runs its code. If you trust it, pass "
            "--trust-code (in Python, trust_code=True; in a config, trust_code: true)."
        )
    return stored
