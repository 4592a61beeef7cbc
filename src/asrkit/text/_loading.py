"""Reading a saved tokenizer of any kind."""

import json
import os
from pathlib import Path

from asrkit._files import check_version
from asrkit.errors import ModelError
from asrkit.text._characters import CharacterTokenizer
from asrkit.text._normalizer import Normalizer
from asrkit.text._pretrained import PretrainedTokenizer
from asrkit.text._pretrained_pieces import PretrainedPieceTokenizer
from asrkit.text._sentencepiece import SentencePieceTokenizer
from asrkit.text._tokenizer import FORMAT_VERSION, SETTINGS_FILE, Tokenizer

_KINDS: dict[str, type[Tokenizer]] = {
    CharacterTokenizer.kind: CharacterTokenizer,
    PretrainedPieceTokenizer.kind: PretrainedPieceTokenizer,
    PretrainedTokenizer.kind: PretrainedTokenizer,
    SentencePieceTokenizer.kind: SentencePieceTokenizer,
}


def load_tokenizer(folder: str | os.PathLike[str]) -> Tokenizer:
    """The tokenizer that `Tokenizer.save` wrote into `folder`."""
    folder = Path(folder)
    path = folder / SETTINGS_FILE
    if not path.is_file():
        raise ModelError(f"{folder} holds no tokenizer: {SETTINGS_FILE} is missing. Copy the whole folder.")
    try:
        stored = json.loads(path.read_bytes())
        check_version(path, stored["version"], FORMAT_VERSION, ModelError)
        normalizer = Normalizer(**{"version": 1} | stored["normalizer"])
        return _KINDS[stored["kind"]]._restore(folder, stored["settings"], normalizer)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise ModelError(
            f"The tokenizer in {folder} cannot be read ({type(error).__name__}: {error}). "
            "Copy the whole folder again."
        ) from error
