"""The table between w2v-BERT's weights and the tensors of a Wav2Vec2BertForCTC."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from asrkit.models import Spec
from asrkit.pretrained._layouts import pointwise, squeezed
from asrkit.pretrained._weight_names import Link, linear, norm

BODY = "wav2vec2_bert"


def weight_names(spec: Spec) -> list[Link]:
    encoder = spec["encoder"]
    table = [
        *norm("encoder/projection/norm", f"{BODY}.feature_projection.layer_norm"),
        *linear("encoder/projection", f"{BODY}.feature_projection.projection"),
    ]
    for index in range(encoder["layers"]):
        table += _block(f"encoder/block_{index}", f"{BODY}.encoder.layers.{index}")
    if encoder["adapter_dim"] not in (None, encoder["dim"]):
        table += linear("encoder/adapter_projection", f"{BODY}.adapter.proj")
        table += norm("encoder/adapter_projection/norm", f"{BODY}.adapter.proj_layer_norm")
    for index in range(encoder["adapter_layers"]):
        table += _adapter(f"encoder/adapter_{index}", f"{BODY}.adapter.layers.{index}")
    return table + linear("ctc/output", "lm_head") if "ctc" in spec else table


def with_whole_adapter(
    encoder: dict[str, Any], weights: Mapping[str, np.ndarray]
) -> Mapping[str, np.ndarray]:
    """transformers' adapter always attends, and is as wide as the blocks. Zeros stand for what ours lacks."""
    dim, whole = encoder["adapter_dim"] or encoder["dim"], dict[str, np.ndarray]()
    missing = encoder["feed_forward_dim"] - (
        encoder["adapter_feed_forward_dim"] or encoder["feed_forward_dim"]
    )
    paddings = {
        "feed_forward/expand/kernel": [(0, 0), (0, missing)],
        "feed_forward/expand/bias": [(0, missing)],
        "feed_forward/contract/kernel": [(0, missing), (0, 0)],
    }
    for layer in (f"encoder/adapter_{index}" for index in range(encoder["adapter_layers"])):
        whole |= {f"{layer}/{name}": np.pad(weights[f"{layer}/{name}"], x) for name, x in paddings.items()}
        if encoder["adapter_attends"]:
            continue
        # A silent output is enough. With zeros before it too, no later training could wake the attention.
        for name in "norm/scale", "norm/bias", "pool/kernel", "pool/bias":
            whole[f"{layer}/attention/{name}"] = weights[f"{layer}/residual/{name}"]
        kernels = {
            "input": np.tile(np.eye(dim, dtype=np.float32), 3),
            "output": np.zeros([dim, dim], np.float32),
        }
        for name, kernel in kernels.items():
            whole[f"{layer}/attention/{name}/kernel"] = kernel
            whole[f"{layer}/attention/{name}/bias"] = np.zeros_like(kernel[0])
    return {**weights, **whole}


def _block(ours: str, theirs: str) -> list[Link]:
    convolution, published = f"{ours}/convolution", f"{theirs}.conv_module"
    return [
        *_feed_forward(f"{ours}/feed_forward_0", f"{theirs}.ffn1"),
        *_attention(f"{ours}/attention", f"{theirs}.self_attn"),
        Link(f"{ours}/attention/distances", [f"{theirs}.self_attn.distance_embedding.weight"]),
        *norm(f"{convolution}/norm", f"{published}.layer_norm"),
        *pointwise(f"{convolution}/input", f"{published}.pointwise_conv1", bias=False),
        *squeezed(f"{convolution}/depthwise", f"{published}.depthwise_conv", axis=1, bias=False),
        *norm(f"{convolution}/depthwise_norm", f"{published}.depthwise_layer_norm"),
        *pointwise(f"{convolution}/output", f"{published}.pointwise_conv2", bias=False),
        *_feed_forward(f"{ours}/feed_forward_1", f"{theirs}.ffn2"),
        *norm(f"{ours}/norm", f"{theirs}.final_layer_norm"),
    ]


def _adapter(ours: str, theirs: str) -> list[Link]:
    return [
        *norm(f"{ours}/residual/norm", f"{theirs}.residual_layer_norm"),
        *linear(f"{ours}/residual/pool", f"{theirs}.residual_conv"),
        *linear(f"{ours}/attention/pool", f"{theirs}.self_attn_conv"),
        *_attention(f"{ours}/attention", f"{theirs}.self_attn"),
        *_feed_forward(f"{ours}/feed_forward", f"{theirs}.ffn"),
    ]


def _attention(ours: str, theirs: str) -> list[Link]:
    parts = [f"{theirs}.linear_{letter}" for letter in "qkv"]
    return [
        *norm(f"{ours}/norm", f"{theirs}_layer_norm"),
        Link(f"{ours}/input/kernel", [f"{part}.weight" for part in parts], transposed=True),
        Link(f"{ours}/input/bias", [f"{part}.bias" for part in parts]),
        *linear(f"{ours}/output", f"{theirs}.linear_out"),
    ]


def _feed_forward(ours: str, theirs: str) -> list[Link]:
    return [
        *norm(f"{ours}/norm", f"{theirs}_layer_norm"),
        *linear(f"{ours}/expand", f"{theirs}.intermediate_dense"),
        *linear(f"{ours}/contract", f"{theirs}.output_dense"),
    ]
