"""A published Whisper checkpoint as an asrkit model."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from asrkit.store._folder import StoredModel
from asrkit.store._published import Checkpoint, Tensors
from asrkit.store._spec import Spec
from asrkit.store._whisper_prompt import published_prompt
from asrkit.text import PretrainedTokenizer


def read_whisper(checkpoint: Checkpoint) -> StoredModel:
    config = checkpoint.config
    checkpoint.require(config, activation_function="gelu", scale_embedding=False, tie_word_embeddings=True)
    checkpoint.require(checkpoint.feature_settings(), sampling_rate=16000, n_fft=400, hop_length=160)
    tokenizer = _tokenizer(checkpoint)

    def stack(side: str) -> dict[str, Any]:
        return {
            "type": "whisper",
            "dim": config["d_model"],
            "layers": config[f"{side}_layers"],
            "heads": config[f"{side}_attention_heads"],
            "feed_forward_dim": config[f"{side}_ffn_dim"],
            "dropout": config.get("dropout", 0.0),
        }

    frames = config["max_source_positions"]
    spec: Spec = {
        "frontend": {"type": "whisper", "mels": config["num_mel_bins"], "max_frames": 2 * frames},
        "encoder": stack("encoder") | {"max_positions": frames},
        "attention": {
            **stack("decoder"),
            "max_positions": config["max_target_positions"],
            "vocab_size": config["vocab_size"],
            "start": tokenizer.start,
            "end": tokenizer.end,
            "prompt": published_prompt(checkpoint, tokenizer),
        },
    }
    return StoredModel(spec, _weights(checkpoint.tensors(), spec), tokenizer)


def _tokenizer(checkpoint: Checkpoint) -> PretrainedTokenizer:
    config = checkpoint.config
    start, end = config["decoder_start_token_id"], config["eos_token_id"]
    settings = {"start": start, "end": end, "blank": end, "vocab_size": config["vocab_size"]}
    if checkpoint.has("tokenizer.json") or not checkpoint.has("merges.txt"):
        return PretrainedTokenizer(checkpoint.path("tokenizer.json"), **settings)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokenizer.json")
        path.write_text(json.dumps(_joined_tokenizer_files(checkpoint)), encoding="utf-8")
        return PretrainedTokenizer(path, **settings)


def _joined_tokenizer_files(checkpoint: Checkpoint) -> dict[str, Any]:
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


def _weights(tensors: Tensors, spec: Spec) -> dict[str, np.ndarray]:
    tensors.linear("encoder/conv_0", "model.encoder.conv1")
    tensors.linear("encoder/conv_1", "model.encoder.conv2")
    tensors.weights["attention/embedding"] = tensors.take("model.decoder.embed_tokens.weight")
    for part, side in ("encoder", "model.encoder"), ("attention", "model.decoder"):
        tensors.weights[f"{part}/positions"] = tensors.take(f"{side}.embed_positions.weight")
        for index in range(spec[part]["layers"]):
            _block(tensors, f"{part}/block_{index}", f"{side}.layers.{index}", decoder=part == "attention")
        tensors.norm(f"{part}/norm", f"{side}.layer_norm")
    return tensors.finish(unused=["proj_out.weight"])  # A copy of the embedding.


def _block(tensors: Tensors, target: str, source: str, *, decoder: bool) -> None:
    tensors.norm(f"{target}/attention/norm", f"{source}.self_attn_layer_norm")
    tensors.projections(f"{target}/attention/input", f"{source}.self_attn", "qkv")
    tensors.linear(f"{target}/attention/output", f"{source}.self_attn.out_proj")
    if decoder:
        tensors.norm(f"{target}/cross_attention/norm", f"{source}.encoder_attn_layer_norm")
        tensors.projections(f"{target}/cross_attention/query", f"{source}.encoder_attn", "q")
        tensors.projections(f"{target}/cross_attention/memory", f"{source}.encoder_attn", "kv")
        tensors.linear(f"{target}/cross_attention/output", f"{source}.encoder_attn.out_proj")
    tensors.norm(f"{target}/feed_forward/norm", f"{source}.final_layer_norm")
    tensors.linear(f"{target}/feed_forward/expand", f"{source}.fc1")
    tensors.linear(f"{target}/feed_forward/contract", f"{source}.fc2")
