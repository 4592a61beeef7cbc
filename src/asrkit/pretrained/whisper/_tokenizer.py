"""Whisper's tokenizer, from the files of a published checkpoint."""

import json
import re
import tempfile
from pathlib import Path
from typing import Any

from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._vocabularies import added_tokens
from asrkit.text import PretrainedTokenizer

_FILE = "tokenizer.json"
_CONTROL = re.compile(r"<\|.*\|>")


def read_tokenizer(checkpoint: PublishedCheckpoint) -> PretrainedTokenizer:
    config = checkpoint.config
    start, end = config["decoder_start_token_id"], config["eos_token_id"]
    settings = {"start": start, "end": end, "blank": end, "vocab_size": config["vocab_size"]}
    is_whole = checkpoint.has(_FILE) or not checkpoint.has("merges.txt")
    definition = checkpoint.read(_FILE) if is_whole else _joined_tokenizer_files(checkpoint)

    listed = {token["id"]: token for token in definition["added_tokens"]}
    added = listed | {token["id"]: token for token in added_tokens(checkpoint)}
    special = {index for index, token in [*listed.items(), *added.items()] if token.get("special")}
    special |= {start, end}
    settings["added_text"] = sorted(
        index
        for index, token in added.items()
        if index not in special and token["content"] and not _CONTROL.fullmatch(token["content"])
    )
    unlisted = [{"id": index, "content": added[index]["content"]} for index in added if index not in listed]
    if is_whole and not unlisted:
        return PretrainedTokenizer(checkpoint.path(_FILE), **settings)
    definition["added_tokens"] += unlisted
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, _FILE)
        path.write_text(json.dumps(definition), encoding="utf-8")
        return PretrainedTokenizer(path, **settings)


def _joined_tokenizer_files(checkpoint: PublishedCheckpoint) -> dict[str, Any]:
    """What `tokenizer.json` would hold. Many fine-tuned models were saved as three files in its place."""
    vocab = checkpoint.read("vocab.json")
    added = {token: index for token, index in vocab.items() if _CONTROL.fullmatch(token)}
    added |= checkpoint.read_optional("added_tokens.json")
    lines = checkpoint.path("merges.txt").read_text(encoding="utf-8").splitlines()
    merges = [line for line in lines if line and not line.startswith("#version")]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    return {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": token} for token, index in added.items()],
        "normalizer": None,
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }
