"""A published wav2vec 2.0 CTC checkpoint as an asrkit model."""

from typing import Any

import numpy as np

from asrkit.errors import ModelError
from asrkit.store._folder import StoredModel
from asrkit.store._published import Checkpoint, Tensors
from asrkit.store._spec import Spec
from asrkit.text import CharacterTokenizer


def read_wav2vec2(checkpoint: Checkpoint) -> StoredModel:
    config = checkpoint.config
    if "Wav2Vec2ForCTC" not in (kinds := config.get("architectures") or ["Wav2Vec2ForCTC"]):
        raise ModelError(
            f"{checkpoint.name} is a {kinds[0]}, which has no CTC head. Use a Wav2Vec2ForCTC model, such as "
            "facebook/wav2vec2-base-960h."
        )
    checkpoint.require(config, hidden_act="gelu", feat_extract_activation="gelu", layer_norm_eps=1e-5)
    checkpoint.require(config, add_adapter=False, adapter_attn_dim=None)
    space = checkpoint.read_optional("tokenizer_config.json").get("word_delimiter_token") or "|"
    tokenizer = CharacterTokenizer.from_wav2vec2(
        checkpoint.path("vocab.json"),
        blank=config["pad_token_id"],
        space=space["content"] if isinstance(space, dict) else space,
        vocab_size=config["vocab_size"],
    )
    spec = _spec(config, checkpoint.feature_settings())
    return StoredModel(spec, _weights(checkpoint.tensors(), spec), tokenizer)


def _spec(config: dict[str, Any], features: dict[str, Any]) -> Spec:
    return {
        "frontend": {
            "type": "wav2vec2",
            "sample_rate": features.get("sampling_rate", 16000),
            "channels": config["conv_dim"],
            "kernel_sizes": config["conv_kernel"],
            "strides": config["conv_stride"],
            "bias": config["conv_bias"],
            "normalization": config["feat_extract_norm"],
            "standardize": features.get("do_normalize", True),
        },
        "encoder": {
            "type": "wav2vec2",
            "dim": config["hidden_size"],
            "layers": config["num_hidden_layers"],
            "heads": config["num_attention_heads"],
            "feed_forward_dim": config["intermediate_size"],
            "norm_first": config["do_stable_layer_norm"],
            "position_kernel_size": config["num_conv_pos_embeddings"],
            "position_groups": config["num_conv_pos_embedding_groups"],
            "dropout": config.get("hidden_dropout", 0.1),
        },
        "ctc": {
            "type": "ctc",
            "vocab_size": config["vocab_size"],
            "blank": config["pad_token_id"],
            "dropout": config.get("final_dropout", 0.1),
        },
    }


def _weights(tensors: Tensors, spec: Spec) -> dict[str, np.ndarray]:
    frontend = spec["frontend"]
    for index in range(len(frontend["channels"])):
        target, source = f"frontend/conv_{index}", f"wav2vec2.feature_extractor.conv_layers.{index}"
        tensors.linear(target, f"{source}.conv", bias=frontend["bias"])
        if index == 0 or frontend["normalization"] == "layer":
            tensors.norm(f"{target}/norm", f"{source}.layer_norm")
    tensors.norm("frontend/norm", "wav2vec2.feature_projection.layer_norm")
    tensors.linear("encoder/projection", "wav2vec2.feature_projection.projection")
    _positions(tensors, "encoder/positions", "wav2vec2.encoder.pos_conv_embed.conv")
    for index in range(spec["encoder"]["layers"]):
        target, source = f"encoder/block_{index}", f"wav2vec2.encoder.layers.{index}"
        tensors.norm(f"{target}/attention/norm", f"{source}.layer_norm")
        tensors.projections(f"{target}/attention/input", f"{source}.attention", "qkv")
        tensors.linear(f"{target}/attention/output", f"{source}.attention.out_proj")
        tensors.norm(f"{target}/feed_forward/norm", f"{source}.final_layer_norm")
        tensors.linear(f"{target}/feed_forward/expand", f"{source}.feed_forward.intermediate_dense")
        tensors.linear(f"{target}/feed_forward/contract", f"{source}.feed_forward.output_dense")
    tensors.norm("encoder/norm", "wav2vec2.encoder.layer_norm")
    tensors.linear("ctc/output", "lm_head")
    return tensors.finish(unused=["wav2vec2.masked_spec_embed"])  # SpecAugment masks with zeros.


def _positions(tensors: Tensors, target: str, source: str) -> None:
    """Multiply out the weight normalisation, whose two tensors PyTorch has named in two ways."""
    names = ["weight_g", "weight_v"]
    if f"{source}.weight_g" not in tensors:
        names = ["parametrizations.weight.original0", "parametrizations.weight.original1"]
    length, direction = (tensors.take(f"{source}.{name}") for name in names)
    norm = np.sqrt(np.square(direction).sum((0, 1), np.float64, keepdims=True)).astype(np.float32)
    tensors.weights[f"{target}/kernel"] = (direction * (length / norm)).T
    tensors.weights[f"{target}/bias"] = tensors.take(f"{source}.bias")
