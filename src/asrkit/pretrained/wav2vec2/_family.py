"""A published wav2vec 2.0 or HuBERT checkpoint, with a CTC head or none, as an asrkit model.

The two differ in how they were pre-trained, and not in their layers.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from asrkit.models import Spec
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._ctc_head import read_ctc_head
from asrkit.pretrained._family import Family, StoredModel, register_family
from asrkit.pretrained._publication import Publication
from asrkit.pretrained._tuning import Advice, Situation
from asrkit.pretrained._weight_names import Link, import_weights, linear, norm, projections
from asrkit.pretrained.wav2vec2 import _export, _mms
from asrkit.pretrained.wav2vec2._encoder import Wav2Vec2Encoder
from asrkit.pretrained.wav2vec2._frontend import Wav2Vec2Frontend

_POSITIONS = "wav2vec2.encoder.pos_conv_embed.conv"
_BODY = ("feature_extractor.", "feature_projection.", "encoder.", "masked_spec_embed")
_HEADLESS = "Wav2Vec2Model", "Wav2Vec2ForPreTraining", "HubertModel"
# SpecAugment masks with zeros, and the others serve only pre-training.
_UNUSED = ["wav2vec2.masked_spec_embed", "quantizer.*", "project_q.*", "project_hid.*"]


@register_family
class Wav2Vec2(Family):
    name, title = "wav2vec2", "wav2vec 2.0, HuBERT and MMS"
    model_types = ("wav2vec2", "hubert")
    parts: ClassVar = {"frontend": Wav2Vec2Frontend, "encoder": Wav2Vec2Encoder}

    def read(self, checkpoint: PublishedCheckpoint) -> StoredModel:
        _check_supported(checkpoint)
        spec = _spec(checkpoint.config, checkpoint.feature_settings())
        own = _mms.language_tensors(checkpoint) if checkpoint.language else {}
        head, tokenizer = read_ctc_head(checkpoint, _HEADLESS)
        spec, tensors = spec | head, (checkpoint.tensors() | own).renamed(_usual_name)
        weights = import_weights(self.weight_names(spec), tensors, checkpoint.name, _UNUSED)
        return StoredModel(spec, weights, tokenizer)

    def has_weights_by_language(self, checkpoint: PublishedCheckpoint) -> bool:
        return bool(checkpoint.config.get("adapter_attn_dim"))

    def layout(self, spec: Spec, situation: Situation) -> Iterable[Advice]:
        return _mms.layout(spec, situation)

    def advise(self, spec: Spec, situation: Situation) -> Iterable[Advice]:
        return _mms.advise(spec, situation)

    def publish(self, stored: StoredModel) -> Publication:
        return _export.publish(stored, self.weight_names)

    def weight_names(self, spec: Spec) -> list[Link]:
        frontend, table = spec["frontend"], []
        for index in range(len(frontend["channels"])):
            ours, theirs = f"frontend/conv_{index}", f"wav2vec2.feature_extractor.conv_layers.{index}"
            table += linear(ours, f"{theirs}.conv", bias=frontend["bias"])
            if index == 0 or frontend["normalization"] == "layer":
                table += norm(f"{ours}/norm", f"{theirs}.layer_norm")
        if frontend["final_norm"]:
            table += norm("frontend/norm", "wav2vec2.feature_projection.layer_norm")
        table += [
            *linear("encoder/projection", "wav2vec2.feature_projection.projection"),
            _WeightNorm("encoder/positions/kernel", [f"{_POSITIONS}.weight_g", f"{_POSITIONS}.weight_v"]),
            Link("encoder/positions/bias", [f"{_POSITIONS}.bias"]),
        ]
        for index in range(spec["encoder"]["layers"]):
            ours, theirs = f"encoder/block_{index}", f"wav2vec2.encoder.layers.{index}"
            table += [
                *norm(f"{ours}/attention/norm", f"{theirs}.layer_norm"),
                *projections(f"{ours}/attention/input", f"{theirs}.attention", "qkv"),
                *linear(f"{ours}/attention/output", f"{theirs}.attention.out_proj"),
                *norm(f"{ours}/feed_forward/norm", f"{theirs}.final_layer_norm"),
                *linear(f"{ours}/feed_forward/expand", f"{theirs}.feed_forward.intermediate_dense"),
                *linear(f"{ours}/feed_forward/contract", f"{theirs}.feed_forward.output_dense"),
            ]
            if spec["encoder"].get("adapter_dim"):
                table += norm(f"{ours}/adapter/norm", f"{theirs}.adapter_layer.norm")
                table += linear(f"{ours}/adapter/expand", f"{theirs}.adapter_layer.linear_1")
                table += linear(f"{ours}/adapter/contract", f"{theirs}.adapter_layer.linear_2")
        table += norm("encoder/norm", "wav2vec2.encoder.layer_norm")
        return table + linear("ctc/output", "lm_head") if "ctc" in spec else table


class _WeightNorm(Link):
    """A kernel that is published as a length and a direction."""

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        length, direction = tensors
        return (direction * (length / _length(direction))).T

    def split(self, weight: np.ndarray) -> list[np.ndarray]:
        return [_length(weight.T), weight.T]


def _length(kernel: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(kernel).sum((0, 1), np.float64, keepdims=True)).astype(np.float32)


def _usual_name(name: str) -> str:
    """A tensor's name in a Wav2Vec2ForCTC. A bare model's have no prefix, and HuBERT's have their own."""
    name = name.removeprefix("hubert.")
    if name.startswith(_BODY):
        name = f"wav2vec2.{name}"
    # PyTorch has named the two tensors of a weight normalisation in two ways.
    name = name.replace("parametrizations.weight.original0", "weight_g")
    return name.replace("parametrizations.weight.original1", "weight_v")


def _check_supported(checkpoint: PublishedCheckpoint) -> None:
    config = checkpoint.config
    checkpoint.require(config, hidden_act="gelu", feat_extract_activation="gelu", layer_norm_eps=1e-5)
    checkpoint.require(config, add_adapter=False, conv_pos_batch_norm=False)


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
            "final_norm": config["model_type"] != "hubert" or config.get("feat_proj_layer_norm", True),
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
            # Only the blocks that normalise first have a place for one.
            "adapter_dim": config.get("adapter_attn_dim") if config["do_stable_layer_norm"] else None,
            "dropout": config.get("hidden_dropout", 0.1),
        },
    }
