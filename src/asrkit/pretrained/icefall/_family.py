"""A model of icefall's `zipformer` recipe, saved as safetensors, as an asrkit model."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from asrkit._console import log
from asrkit.errors import ModelError
from asrkit.models import Spec
from asrkit.pretrained._checkpoint import CONFIG, PublishedCheckpoint
from asrkit.pretrained._family import Family, StoredModel, register_family
from asrkit.pretrained._weight_names import Link, import_weights
from asrkit.pretrained.icefall._frontend import IcefallFrontend
from asrkit.pretrained.icefall._tokens import read_tokenizer
from asrkit.pretrained.icefall._weight_names import UNUSED, weight_names

# From each of asrkit's settings to the option of icefall's train.py, and its default there.
_BY_STACK = {
    "downsampling": ("downsampling_factor", "1,2,4,8,4,2"),
    "layers": ("num_encoder_layers", "2,2,3,4,3,2"),
    "dims": ("encoder_dim", "192,256,384,512,384,256"),
    "feed_forward_dims": ("feedforward_dim", "512,768,1024,1536,1024,768"),
    "unmasked_dims": ("encoder_unmasked_dim", "192,192,256,256,256,192"),
    "heads": ("num_heads", "4,4,4,8,4,4"),
    "kernel_sizes": ("cnn_module_kernel", "31,31,15,15,15,31"),
}
_FOR_ALL_STACKS = {
    "query_dim": ("query_head_dim", "32"),
    "value_dim": ("value_head_dim", "12"),
    "position_query_dim": ("pos_head_dim", "4"),
    "position_dim": ("pos_dim", "48"),
}
_IN_FRAMES = {
    "chunk_sizes": ("chunk_size", "16,32,64,-1"),
    "left_contexts": ("left_context_frames", "64,128,256,-1"),
}


@register_family
class Icefall(Family):
    name, title = "icefall", "icefall's Zipformer"
    model_types = ("zipformer",)
    parts: ClassVar = {"frontend": IcefallFrontend}

    def read(self, checkpoint: PublishedCheckpoint) -> StoredModel:
        tensors, tokenizer = checkpoint.tensors(), read_tokenizer(checkpoint)
        encoder = encoder_settings(checkpoint.config, tensors)
        mels = checkpoint.config.get("feature_dim", 80)
        spec = {
            "frontend": {"type": self.name, "mels": mels, "causal": encoder["causal"]},
            "encoder": encoder,
        }
        spec |= _heads(tensors, checkpoint.name)
        if any(name.startswith("attention_decoder.") for name in tensors):
            log.warning(
                "The attention decoder of %s is left out, and its other heads decode.", checkpoint.name
            )
        weights = import_weights(weight_names(spec), tensors, checkpoint.name, UNUSED)
        if "transducer" in spec:
            weights |= {"transducer/updates": np.zeros((), np.float32)}
        return StoredModel(spec, weights, tokenizer)

    def weight_names(self, spec: Spec) -> list[Link]:
        return weight_names(spec)


def encoder_settings(config: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> dict[str, Any]:
    def numbers(option: str, default: str) -> list[int]:
        value = config.get(option, default)
        return list(map(int, value if isinstance(value, list) else str(value).split(",")))

    settings: dict[str, Any] = {name: numbers(*option) for name, option in _BY_STACK.items()}
    stacks = len(settings["downsampling"])
    settings = {name: values * stacks if len(values) == 1 else values for name, values in settings.items()}
    for name, option in _FOR_ALL_STACKS.items():
        settings[name], *others = set(numbers(*option))
        if others:
            raise ModelError(f"In {CONFIG}, {option[0]} differs between stacks. asrkit has one for all.")
    causal = any(name.endswith("chunkwise_conv_scale") for name in tensors)
    if causal:  # icefall counts frames at 50 Hz, and writes -1 for all of them.
        settings |= {name: [max(x, 0) // 2 for x in numbers(*option)] for name, option in _IN_FRAMES.items()}
    biases = [f"encoder_embed.conv.{index}.bias" for index in (0, 4, 7)]
    if missing := [name for name in biases if name not in tensors]:
        raise ValueError(f"it has no tensor {missing[0]}, as the models of icefall's `zipformer` recipe have")
    channels = [len(tensors[name]) for name in biases]
    return {"type": "zipformer", **settings, "embedding_channels": channels, "causal": causal, "dropout": 0.1}


def _heads(tensors: Mapping[str, np.ndarray], origin: str) -> Spec:
    """Their sizes are those of their tensors."""
    heads: Spec = {}
    if "decoder.embedding.weight" in tensors:
        if "decoder.conv.weight" not in tensors:
            raise ModelError(
                f"The predictor of {origin} sees one label. asrkit imports a context_size from 2 on."
            )
        vocab_size, dim = tensors["decoder.embedding.weight"].shape
        heads["transducer"] = {
            "type": "transducer",
            "vocab_size": vocab_size,
            "predictor": "stateless",
            "predictor_dim": dim,
            "embedding_dim": dim + 1,
            "context_size": tensors["decoder.conv.weight"].shape[2],
            "joint_dim": len(tensors["joiner.encoder_proj.bias"]),
            "label_only_scale": 0.25,
            "dropout": 0.0,
        }
    if "ctc_output.1.bias" in tensors:
        weight = 0.2 if heads else 1.0
        heads["ctc"] = {"type": "ctc", "vocab_size": len(tensors["ctc_output.1.bias"]), "loss_weight": weight}
    return heads
