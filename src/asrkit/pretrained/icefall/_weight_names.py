"""The table between a Zipformer's weights and the tensors of icefall's `zipformer` recipe."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asrkit.models import Spec
from asrkit.pretrained._layouts import Permuted, Regrouped, squeezed
from asrkit.pretrained._weight_names import Link, linear

# A layer's own `bypass_scale` is left over from an earlier design, and the attention decoder is not imported.
UNUSED = ["*.layers.?.bypass_scale", "*.layers.??.bypass_scale", "attention_decoder.*"]


def weight_names(spec: Spec) -> list[Link]:
    table = encoder_names(spec["encoder"])
    if "ctc" in spec:
        table += linear("ctc/output", "ctc_output.1")
    return table + _transducer() if "transducer" in spec else table


def encoder_names(encoder: Mapping[str, Any]) -> list[Link]:
    table, blocks = _embedding(encoder["embedding_channels"][-1]), 0
    for stack, (factor, count) in enumerate(zip(encoder["downsampling"], encoder["layers"], strict=True)):
        ours, theirs = f"encoder/stack_{stack}", f"encoder.encoders.{stack}"
        if factor > 1:
            table.append(Link(f"{ours}/downsample/weights", [f"{theirs}.downsample.bias"]))
            table.append(Link(f"{ours}/bypass/scale", [f"{theirs}.out_combiner.bypass_scale"]))
            theirs += ".encoder"
        for place in range(count):
            table += _block(f"encoder/block_{blocks + place}", f"{theirs}.layers.{place}", encoder["causal"])
        blocks += count
    return [*table, Link("encoder/output/downsample/weights", ["encoder.downsample_output.bias"])]


def _embedding(channels: int) -> list[Link]:
    ours, theirs = "encoder/embedding", "encoder_embed"
    table: list[Link] = []
    for name, published, kind, axes in (
        ("conv_0", "conv.0", Permuted, (2, 3, 1, 0)),
        ("conv_1", "conv.4", Permuted, (2, 3, 1, 0)),
        ("conv_2", "conv.7", Permuted, (2, 3, 1, 0)),
        ("convnext/depthwise", "convnext.depthwise_conv", _Flattened, (2, 3, 0, 1)),
        ("convnext/expand", "convnext.pointwise_conv1", _Flattened, (1, 0, 2, 3)),
        ("convnext/contract", "convnext.pointwise_conv2", _Flattened, (1, 0, 2, 3)),
    ):
        table.append(kind(f"{ours}/{name}/kernel", [f"{theirs}.{published}.weight"], axes=axes))
        table.append(Link(f"{ours}/{name}/bias", [f"{theirs}.{published}.bias"]))
    return [
        *table,
        # Its inputs are published by channel and then band. Here they lie by band and then channel.
        Regrouped(f"{ours}/output/kernel", [f"{theirs}.out.weight"], inputs=(channels, -1)),
        Link(f"{ours}/output/bias", [f"{theirs}.out.bias"]),
        *_bias_norm(f"{ours}/norm", f"{theirs}.out_norm"),
    ]


def _block(ours: str, theirs: str, causal: bool) -> list[Link]:
    def module(name: str, published: str, first: str = "input", second: str = "output") -> list[Link]:
        inward = linear(f"{ours}/{name}/{first}", f"{theirs}.{published}.in_proj")
        return inward + linear(f"{ours}/{name}/{second}", f"{theirs}.{published}.out_proj")

    table = [
        *linear(f"{ours}/attention/input", f"{theirs}.self_attn_weights.in_proj"),
        *linear(f"{ours}/attention/position", f"{theirs}.self_attn_weights.linear_pos", bias=False),
        *module("nonlinear_attention", "nonlin_attention"),
        *_bias_norm(f"{ours}/norm", f"{theirs}.norm"),
        Link(f"{ours}/middle_bypass/scale", [f"{theirs}.bypass_mid.bypass_scale"]),
        Link(f"{ours}/bypass/scale", [f"{theirs}.bypass.bypass_scale"]),
    ]
    for index in range(3):
        table += module(f"feed_forward_{index}", f"feed_forward{index + 1}", "expand", "contract")
    for half in range(2):
        table += module(f"attention_{half}", f"self_attn{half + 1}")
        table += module(f"convolution_{half}", f"conv_module{half + 1}")
        name, taps = f"{ours}/convolution_{half}", f"{theirs}.conv_module{half + 1}.depthwise_conv"
        table += squeezed(
            f"{name}/depthwise", f"{taps}.chunkwise_conv" if causal else taps, axis=1, bias=True
        )
        if causal:
            table += squeezed(f"{name}/past_depthwise", f"{taps}.causal_conv", axis=1, bias=True)
            table.append(_Edges(f"{name}/edges", [f"{taps}.chunkwise_conv_scale"]))
    return table


def _bias_norm(ours: str, theirs: str) -> list[Link]:
    return [Link(f"{ours}/bias", [f"{theirs}.bias"]), _Scalar(f"{ours}/log_scale", [f"{theirs}.log_scale"])]


def _transducer() -> list[Link]:
    embedding, taps = "decoder.embedding.weight", "decoder.conv.weight"
    return [
        _MarkedEmbedding("transducer/embedding", [embedding]),
        _Context("transducer/predictor/context/kernel", [taps, embedding]),
        _NoBias("transducer/predictor/context/bias", [taps]),
        *linear("transducer/joint/encoder", "joiner.encoder_proj"),
        *linear("transducer/joint/predictor", "joiner.decoder_proj"),
        *linear("transducer/output", "joiner.output_linear"),
        *linear("transducer/simple/encoder", "simple_am_proj"),
        *linear("transducer/simple/predictor", "simple_lm_proj"),
    ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flattened(Permuted):
    """The same, less the last axes, which have one entry."""

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return super().join(tensors).squeeze((2, 3) if self.axes[0] == 1 else 3)


class _Scalar(Link):
    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return tensors[0].reshape(1)


class _Edges(Link):
    """`[2, D, K]` as `[2K, D]`."""

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate(tensors[0].swapaxes(1, 2))


class _MarkedEmbedding(Link):
    """With one more column, which is 1 for the blank alone. `_Context` reads it."""

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return np.concatenate([tensors[0], np.eye(len(tensors[0]), 1, dtype=np.float32)], 1)


class _Context(Link):
    """The predictor's grouped convolution `[D, D / groups, K]`, as a dense kernel `[K * (D + 1), D]`.

    Before the blank that starts a sequence, icefall's predictor sees zeros, and asrkit's more blanks. So the
    mark of a blank takes away what the blank before it adds.
    """

    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        taps, embedding = tensors
        dim, group, size = taps.shape
        kernel, outputs = np.zeros((size, dim + 1, dim), np.float32), np.arange(dim)
        for place in range(group):
            kernel[:, outputs // group * group + place, outputs] = taps[:, place].T
        kernel[1:, dim] = -embedding[0] @ kernel[:-1, :dim]
        return kernel.reshape(-1, dim)


class _NoBias(Link):
    def join(self, tensors: Sequence[np.ndarray]) -> np.ndarray:
        return np.zeros(len(tensors[0]), np.float32)
