"""cuDNN's fused attention, which keeps the `[B, H, T, S]` weights on the chip.

XLA has it as a custom call, and TensorFlow has no public way to make one. The call is neither documented nor
stable, so the trainer uses it only for the kinds of attention that have passed a check on the GPU at hand.
"""

import json
import re
from typing import Any, Literal, NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from asrkit.runtime import keep

_LARGEST_HEAD, _TILE = 128, 8
# Any mask goes in as a bias. With a much larger one, the backward pass of a row that has nothing to attend to
# would subtract two huge numbers, and could overflow.
_MASKED = -(2.0**14)
_WORKSPACE = tf.TensorSpec([0], tf.uint8)  # XLA sizes it.
# The axes that each product sums over, in its left and its right operand.
_FORWARD_PRODUCTS = {"bmm1": (3, 3), "bmm2": (3, 2)}
_BACKWARD_PRODUCTS = {
    "bmm1_grad_gemm1": (2, 2),
    "bmm1_grad_gemm2": (3, 2),
    "bmm2_grad_gemm1": (2, 2),
    "bmm2_grad_gemm2": (3, 3),
}
_SCOPE = re.compile(r"\battention_(\d+)x(\d+)_(none|mask|bias)")


class AttentionKind(NamedTuple):
    """`extra` is what is added to the scores: nothing, a mask alone, or a bias that has a gradient."""

    heads: int
    dim: int
    extra: Literal["none", "mask", "bias"]

    @classmethod
    def of(cls, query: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None) -> "AttentionKind | None":
        """None if cuDNN has no kernel for it."""
        _, heads, _, dim = query.shape
        if query.dtype != tf.bfloat16 or None in (heads, dim) or dim % _TILE or dim > _LARGEST_HEAD:
            return None
        return cls(heads, dim, "bias" if bias is not None else "none" if mask is None else "mask")

    @classmethod
    def all_in(cls, graph: tf.Graph) -> list["AttentionKind"]:
        """Those whose `scope` is in any function of the graph."""
        names = (node.name for each in graph.as_graph_def().library.function for node in each.node_def)
        found: set[Any] = {match.groups() for match in map(_SCOPE.search, names) if match}
        return sorted(cls(int(heads), int(dim), extra) for heads, dim, extra in found)

    @property
    def scope(self) -> str:
        return f"attention_{self.heads}x{self.dim}_{self.extra}"

    def __str__(self) -> str:
        extra = {"none": "", "mask": ", masked", "bias": ", with a position term"}[self.extra]
        return f"{self.heads} heads of {self.dim}{extra}"


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None
) -> tf.Tensor:
    """softmax(query · keyᵀ + bias) · value, `[B, H, T, d]`. The shapes must be known when tracing."""
    if mask is None and bias is None:
        return _attend(query, key, value)
    (rows, heads, queries, _), keys = query.shape, key.shape[2]
    if bias is None:
        added = tf.zeros([rows, 1, queries, keys], query.dtype)
    else:
        added = tf.broadcast_to(tf.cast(bias, query.dtype), [rows, heads, queries, keys])
    if mask is not None:
        added = tf.where(mask, added, tf.constant(_MASKED, query.dtype))
    # With a bias, cuDNN takes no odd length.
    more_queries, more_keys, same = [0, -queries % _TILE], [0, -keys % _TILE], [0, 0]
    added = tf.pad(added, [same, same, more_queries, more_keys], constant_values=_MASKED)
    query = tf.pad(query, [same, same, more_queries, same])
    key, value = (tf.pad(x, [same, same, more_keys, same]) for x in (key, value))
    added = tf.stop_gradient(added) if bias is None else keep(added)
    return _attend(query, key, value, added, trains_bias=bias is not None)[:, :, :queries]


def _attend(*tensors: tf.Tensor, trains_bias: bool = False) -> tf.Tensor:
    """A query, a key, a value, and perhaps a bias."""

    @tf.custom_gradient
    def attention(*tensors: tf.Tensor) -> Any:
        y, statistics = map(keep, forward(*tensors))

        def gradients(upstream: tf.Tensor) -> list[tf.Tensor | None]:
            found = backward(list(tensors), y, statistics, upstream, trains_bias=trains_bias)
            return [*found, None][: len(tensors)]

        return y, gradients

    return attention(*tensors)


def forward(query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, *bias: tf.Tensor) -> list[tf.Tensor]:
    """The output, and `[B, H, T]`: the logarithm of each softmax's sum."""
    results = [tf.TensorSpec(query.shape, query.dtype), tf.TensorSpec(query.shape[:3]), _WORKSPACE]
    settings = _settings(query, key, _FORWARD_PRODUCTS)
    return list(xla.custom_call_v2(_target(bias), [query, key, value, *bias], results, settings))[:-1]


def backward(
    tensors: list[tf.Tensor], y: tf.Tensor, statistics: tf.Tensor, upstream: tf.Tensor, *, trains_bias: bool
) -> list[tf.Tensor]:
    """The gradients of the query, the key, the value and, if it is trained, the bias."""
    query, key, value, *bias = tensors
    operands = [query, key, value, statistics, upstream, *bias, y]
    results = [tf.TensorSpec(x.shape, x.dtype) for x in tensors[: 3 + trains_bias]] + [_WORKSPACE]
    settings = _settings(query, key, _BACKWARD_PRODUCTS)
    return list(xla.custom_call_v2(f"{_target(bias)}Backward", operands, results, settings))[:-1]


def _target(bias: Any) -> str:
    return "__cudnn$fmhaScaleBiasSoftmax" if bias else "__cudnn$fmhaSoftmax"


def _settings(query: tf.Tensor, key: tf.Tensor, products: dict[str, tuple[int, int]]) -> str:
    """XLA's `CudnnfMHABackendConfig`, as JSON."""
    config: dict[str, Any] = {
        "algorithm": {"math_type": "TENSOR_OP_MATH"},
        "fmha_scale": 1.0,
        "intermediate_tensor_shape": {
            "element_type": "BF16",
            "dimensions": [*query.shape[:3], key.shape[2]],
            "layout": {"minor_to_major": [3, 2, 1, 0]},
            "is_dynamic_dimension": [False] * 4,
        },
        "is_flash_attention": True,
        "mask_type": "NO_MASK",
        "max_seg_per_batch": 1,
    }
    for name, (left, right) in products.items():
        config[f"{name}_dot_dimension_numbers"] = {
            "lhs_contracting_dimensions": [left],
            "rhs_contracting_dimensions": [right],
            "lhs_batch_dimensions": [0, 1],
            "rhs_batch_dimensions": [0, 1],
        }
    return json.dumps({"cudnn_fmha_backend_config": config})
