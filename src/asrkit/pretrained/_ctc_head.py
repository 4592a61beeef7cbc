"""The CTC head that transformers puts on a self-supervised encoder."""

from collections.abc import Mapping, Sequence
from typing import Any

from asrkit.errors import ModelError
from asrkit.models import Spec
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._vocabularies import read_ctc_tokenizer
from asrkit.text import CharacterTokenizer, Tokenizer


def read_ctc_head(checkpoint: PublishedCheckpoint, headless: Sequence[str]) -> tuple[Spec, Tokenizer]:
    """The head's part of a spec, which is empty for the architectures in `headless`, and its tokenizer."""
    config = checkpoint.config
    kinds = config.get("architectures") or ["ForCTC"]
    if any(kind.endswith("ForCTC") for kind in kinds):
        tokenizer = read_ctc_tokenizer(checkpoint)
        head = {"type": "ctc", "vocab_size": config["vocab_size"], "blank": tokenizer.blank}
        return {"ctc": head | {"dropout": config.get("final_dropout", 0.1)}}, tokenizer
    if kinds[0] not in headless:
        raise ModelError(
            f"{checkpoint.name} is a {kinds[0]}, whose head is not for speech recognition. Use a model with "
            "a CTC head or with none, such as the one that this was fine-tuned from."
        )
    return {}, CharacterTokenizer(["<blank>", "<unk>"])  # A run that adds a head makes a vocabulary too.


def ctc_config(head: Mapping[str, Any]) -> dict[str, Any]:
    """Its keys in config.json."""
    ids = {"pad_token_id": head["blank"], "bos_token_id": None, "eos_token_id": None}
    return {"final_dropout": head["dropout"], "vocab_size": head["vocab_size"], **ids}
