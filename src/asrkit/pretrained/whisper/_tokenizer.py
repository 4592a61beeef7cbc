"""Whisper's tokenizer, from the files of a published checkpoint."""

import json
import tempfile
from pathlib import Path
from typing import Any

from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.text import PretrainedTokenizer


def read_tokenizer(checkpoint: PublishedCheckpoint) -> PretrainedTokenizer:
    config = checkpoint.config
    start, end = config["decoder_start_token_id"], config["eos_token_id"]
    settings = {"start": start, "end": end, "blank": end, "vocab_size": config["vocab_size"]}
    if checkpoint.has("tokenizer.json") or not checkpoint.has("merges.txt"):
        return PretrainedTokenizer(checkpoint.path("tokenizer.json"), **settings)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.json")
        path.write_text(json.dumps(_joined_tokenizer_files(checkpoint)), encoding="utf-8")
        return PretrainedTokenizer(path, **settings)


def _joined_tokenizer_files(checkpoint: PublishedCheckpoint) -> dict[str, Any]:
    """What `tokenizer.json` would hold. Many fine-tuned models were saved as three files in its place."""
    vocab = checkpoint.read("vocab.json")
    added = {
        token: index for token, index in vocab.items() if token.startswith("<|") and token.endswith("|>")
    }
    added |= checkpoint.read("added_tokens.json")
    lines = (checkpoint.folder / "merges.txt").read_text(encoding="utf-8").splitlines()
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
