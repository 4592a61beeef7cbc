"""A published Parakeet checkpoint as an asrkit model."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from asrkit.errors import ConfigError, ModelError
from asrkit.models import Spec
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._family import Family, StoredModel, register_family
from asrkit.pretrained._generation import generation_settings
from asrkit.pretrained._publication import Publication
from asrkit.pretrained._weight_names import Link, import_weights
from asrkit.pretrained.parakeet import _export
from asrkit.pretrained.parakeet._frontend import ParakeetFrontend, equal_area_filters
from asrkit.pretrained.parakeet._weight_names import weight_names
from asrkit.text import PretrainedPieceTokenizer

_SAMPLE_RATE = 16000


@register_family
class Parakeet(Family):
    name, title = "parakeet", "Parakeet"
    model_types = ("parakeet_ctc", "parakeet_rnnt", "parakeet_tdt")
    parts: ClassVar = {"frontend": ParakeetFrontend}
    options = ("attention_context",)

    def read(self, checkpoint: PublishedCheckpoint) -> StoredModel:
        spec = {"frontend": _frontend(checkpoint), "encoder": _encoder(checkpoint)}
        made = {"frontend/filters": equal_area_filters(_SAMPLE_RATE, spec["frontend"]["mels"])}
        if checkpoint.config["model_type"] == "parakeet_ctc":
            head = spec["ctc"] = _ctc(checkpoint.config)
        else:
            head = spec["transducer"] = _transducer(checkpoint)
            made["transducer/updates"] = np.zeros((), np.float32)
        tokenizer = PretrainedPieceTokenizer(checkpoint.path("tokenizer.json"), blank=head["blank"])
        _check_generation(checkpoint, head)
        unused = ["*.num_batches_tracked"]
        weights = import_weights(weight_names(spec), checkpoint.tensors(), checkpoint.name, unused)
        return StoredModel(spec, weights | made, tokenizer)

    def was_imported(self, spec: Spec) -> bool:
        encoder = spec["encoder"]
        return encoder["type"] == "fastconformer" and encoder.get("convolution_norm") == "frozen_batch"

    def publish(self, stored: StoredModel) -> Publication:
        return _export.publish(stored)

    def weight_names(self, spec: Spec) -> list[Link]:
        return weight_names(spec)

    def with_options(self, spec: Spec, source: object, options: Mapping[str, Any]) -> Spec:
        if spec["encoder"]["type"] != "fastconformer":
            raise ConfigError(
                f"attention_context is for FastConformer models, such as Parakeet, and {source} is not one. "
                "Leave it out."
            )
        return spec | {
            "encoder": spec["encoder"] | {"attention_context": options["attention_context"] or None}
        }


def _check_generation(checkpoint: PublishedCheckpoint, head: Mapping[str, Any]) -> None:
    # transformers keeps a TDT head's durations after the tokens, and must rule them out as labels.
    durations = range(head["vocab_size"], head["vocab_size"] + len(head.get("durations", ())))
    fixed = {"decoder_start_token_id": head["blank"], "suppress_tokens": list(durations)}
    generation_settings(checkpoint, used=("eos_token_id",), fixed=fixed)


def _frontend(checkpoint: PublishedCheckpoint) -> dict[str, Any]:
    settings, mels = checkpoint.feature_settings(), checkpoint.config["encoder_config"]["num_mel_bins"]
    checkpoint.require(
        settings, sampling_rate=_SAMPLE_RATE, n_fft=512, win_length=400, hop_length=160, feature_size=mels
    )
    preemphasis = settings.get("preemphasis", 0.97) or 0.0
    return {"type": "parakeet", "sample_rate": _SAMPLE_RATE, "mels": mels, "preemphasis": preemphasis}


def _encoder(checkpoint: PublishedCheckpoint) -> dict[str, Any]:
    config = checkpoint.config["encoder_config"]
    heads, bias = config["num_attention_heads"], config.get("attention_bias", True)
    checkpoint.require(config, hidden_act="silu", subsampler_hidden_act="relu", num_key_value_heads=heads)
    checkpoint.require(config, subsampling_conv_kernel_size=3, subsampling_conv_stride=2)
    if config.get("convolution_bias", True) != bias:
        raise ModelError(
            f"{checkpoint.name} sets only one of attention_bias and convolution_bias, and asrkit supports "
            "both or neither. Use another model."
        )
    return {
        "type": "fastconformer",
        "dim": config["hidden_size"],
        "layers": config["num_hidden_layers"],
        "heads": heads,
        "feed_forward_dim": config["intermediate_size"],
        "kernel_size": config["conv_kernel_size"],
        "subsampling": config["subsampling_factor"],
        "subsampling_channels": config["subsampling_conv_channels"],
        "scale_input": config.get("scale_input", True),
        "bias": bias,
        "convolution_norm": "frozen_batch",
        "dropout": config.get("dropout", 0.1),
    }


def _ctc(config: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "type": "ctc",
        "vocab_size": config["vocab_size"],
        "blank": config["pad_token_id"],
        "dropout": 0.0,
    }


def _transducer(checkpoint: PublishedCheckpoint) -> dict[str, Any]:
    config = checkpoint.config
    checkpoint.require(config, max_symbols_per_step=10)
    head = {
        "type": "transducer",
        "vocab_size": config["vocab_size"],
        "blank": config["blank_token_id"],
        "predictor": "lstm",
        "predictor_dim": config["decoder_hidden_size"],
        "predictor_layers": config["num_decoder_layers"],
        "joint_dim": config["decoder_hidden_size"],
        "activation": config.get("hidden_act", "relu"),
        "loss": "exact",  # A checkpoint has no simple joiner, which the pruned loss needs.
        "dropout": 0.0,
    }
    if config["model_type"] == "parakeet_tdt":
        head |= {"type": "tdt", "durations": config["durations"]}
    return head
