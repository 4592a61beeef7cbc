"""The table between a Parakeet model's weights and the published tensors."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asrkit.models import Spec
from asrkit.pretrained._layouts import Permuted, Regrouped, pointwise, squeezed
from asrkit.pretrained._weight_names import Link, linear, norm, projections


def weight_names(spec: Spec) -> list[Link]:
    encoder = spec["encoder"]
    table = _subsampling(encoder)
    for index in range(encoder["layers"]):
        table += _block(f"encoder/block_{index}", f"encoder.layers.{index}", encoder)
    if "ctc" in spec:
        table += pointwise("ctc/output", "ctc_head", bias=True)
    if "transducer" in spec:
        table += _transducer(spec["transducer"])
    return table


def _subsampling(encoder: Mapping[str, Any]) -> list[Link]:
    ours, theirs = "encoder/subsampling", "encoder.subsampling"
    convolutions = [("conv_0", 0, (2, 3, 1, 0))]
    for stage in range(1, encoder["subsampling"].bit_length() - 1):
        convolutions.append((f"depthwise_{stage}", 3 * stage - 1, (2, 3, 0, 1)))
        convolutions.append((f"pointwise_{stage}", 3 * stage, (2, 3, 1, 0)))
    table: list[Link] = []
    for name, index, axes in convolutions:
        table.append(Permuted(f"{ours}/{name}/kernel", [f"{theirs}.layers.{index}.weight"], axes=axes))
        table.append(Link(f"{ours}/{name}/bias", [f"{theirs}.layers.{index}.bias"]))
    # Its inputs are published by channel and then band. Here they lie by band and then channel.
    channels = encoder["subsampling_channels"]
    return [
        *table,
        Regrouped(f"{ours}/projection/kernel", [f"{theirs}.linear.weight"], inputs=(channels, -1)),
        Link(f"{ours}/projection/bias", [f"{theirs}.linear.bias"]),
    ]


def _block(ours: str, theirs: str, encoder: Mapping[str, Any]) -> list[Link]:
    bias, table = encoder["bias"], []
    for index in range(2):
        module, published = f"{ours}/feed_forward_{index}", f"feed_forward{index + 1}"
        table += [
            *norm(f"{module}/norm", f"{theirs}.norm_{published}"),
            *linear(f"{module}/expand", f"{theirs}.{published}.linear1", bias=bias),
            *linear(f"{module}/contract", f"{theirs}.{published}.linear2", bias=bias),
        ]

    module, published, heads = f"{ours}/attention", f"{theirs}.self_attn", encoder["heads"]
    table += [
        *norm(f"{module}/norm", f"{theirs}.norm_self_att"),
        *projections(f"{module}/input", published, "qkv", bias=bias),
        # Published position embeddings alternate sines and cosines. Here all the sines come first.
        Regrouped(f"{module}/position/kernel", [f"{published}.relative_k_proj.weight"], inputs=(-1, 2)),
        _ByHead(f"{module}/content_bias", [f"{published}.bias_u"], heads=heads),
        _ByHead(f"{module}/position_bias", [f"{published}.bias_v"], heads=heads),
        *linear(f"{module}/output", f"{published}.o_proj", bias=bias),
    ]

    module, published = f"{ours}/convolution", f"{theirs}.conv"
    return [
        *table,
        *norm(f"{module}/norm", f"{theirs}.norm_conv"),
        *pointwise(f"{module}/input", f"{published}.pointwise_conv1", bias=bias),
        *squeezed(f"{module}/depthwise", f"{published}.depthwise_conv", axis=1, bias=bias),
        *norm(f"{module}/depthwise_norm", f"{published}.norm"),
        Link(f"{module}/depthwise_norm/mean", [f"{published}.norm.running_mean"]),
        Link(f"{module}/depthwise_norm/variance", [f"{published}.norm.running_var"]),
        *pointwise(f"{module}/output", f"{published}.pointwise_conv2", bias=bias),
        *norm(f"{ours}/norm", f"{theirs}.norm_out"),
    ]


def _transducer(head: Mapping[str, Any]) -> list[Link]:
    table = [Link("transducer/embedding", ["decoder.embedding.weight"])]
    for index in range(head["predictor_layers"]):
        ours, theirs = f"transducer/predictor/lstm_{index}/forward", "decoder.lstm"
        table += [
            Link(f"{ours}/input/kernel", [f"{theirs}.weight_ih_l{index}"], transposed=True),
            Link(f"{ours}/recurrent/kernel", [f"{theirs}.weight_hh_l{index}"], transposed=True),
            _Sum(f"{ours}/input/bias", [f"{theirs}.bias_ih_l{index}", f"{theirs}.bias_hh_l{index}"]),
        ]
    table += linear("transducer/joint/encoder", "encoder_projector")
    table += linear("transducer/joint/predictor", "decoder.decoder_projector")
    if head["type"] != "tdt":
        return table + linear("transducer/output", "joint.head")
    tokens = head["vocab_size"]
    for name, rows in ("output", slice(tokens)), ("duration", slice(tokens, None)):
        table += [dataclasses.replace(link, rows=rows) for link in linear(f"transducer/{name}", "joint.head")]
    return table


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ByHead(Link):
    """A vector that is published with a row for each attention head."""

    heads: int

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return tensors[0].reshape(-1)

    def split(self, weight: np.ndarray) -> list[np.ndarray]:
        return [weight.reshape(self.heads, -1)]


class _Sum(Link):
    """PyTorch's LSTM has two biases, which it always adds."""

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return tensors[0] + tensors[1]

    def split(self, weight: np.ndarray) -> list[np.ndarray]:
        return [weight, np.zeros_like(weight)]
