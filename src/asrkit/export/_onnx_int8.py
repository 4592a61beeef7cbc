"""Products in 8 bits, of standard ONNX ops. They need no calibration data.

Both factors are rounded: the kernel with a scale for each output, and the input, as it comes, with a scale
for each frame. A few channels that are far larger than the rest would leave those no levels. So both factors
are first rotated, which spreads such channels out and leaves the product as it was (as in QuaRot, Ashkboos
et al. 2024).
"""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx.helper
import onnx.numpy_helper

from asrkit.export._onnx_graph import bodies, drop_unread
from asrkit.pretrained import LazyArrays

_ROTATED_CHANNELS = 64
# Kernels are unsigned. With signed ones, x86 CPUs with no VNNI add products in 16 bits, and saturate.
_ZERO, _LEVELS = 128, 127
_TINY = np.float32(1e-30)


def quantize(graph: onnx.GraphProto, weights: Mapping[str, np.ndarray]) -> LazyArrays:
    """Put each product with one of `weights` in 8 bits. Give the values of the new, empty initializers."""
    kernels = {x.name: x for x in graph.initializer if x.name in weights and len(x.dims) == 2}
    constants = {"int8/zero": np.array(_ZERO, np.uint8), "int8/tiny": _TINY, "int8/last": np.array([-1])}
    used = {}
    for body in reversed(list(bodies(graph))):  # The inner ones first, since nodes are copied.
        nodes = []
        for node in body.node:
            if _is_plain_product(node) and node.input[1] in kernels:
                x, kernel, *bias = node.input
                used[kernel] = inputs, _ = tuple(kernels[kernel].dims)
                nodes += _product(x, kernel, bias, node.output[0], _block(inputs))
            else:
                nodes.append(node)
        del body.node[:]
        body.node.extend(nodes)

    rounded = functools.lru_cache(1)(lambda name: _round(weights[name]))  # Its two parts are read in turn.
    added = {}

    def part(name: str, index: int) -> np.ndarray:
        return rounded(name)[index]

    for name, (inputs, outputs) in used.items():
        graph.initializer.add(name=f"{name}/int8", data_type=onnx.TensorProto.UINT8, dims=[inputs, outputs])
        graph.initializer.add(name=f"{name}/scales", data_type=onnx.TensorProto.FLOAT, dims=[outputs])
        added[f"{name}/int8"] = functools.partial(part, name, 0)
        added[f"{name}/scales"] = functools.partial(part, name, 1)
        block = _block(inputs)
        constants[f"int8/rotation_{block}"] = _hadamard(block)
        constants[f"int8/blocks_{block}"] = np.array([-1, block])
    for name, value in constants.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    drop_unread(graph)
    return LazyArrays(added)


def _is_plain_product(node: onnx.NodeProto) -> bool:
    """Whether it is `x @ kernel`, with or without a bias."""
    defaults = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    attributes = ((x.name, onnx.helper.get_attribute_value(x)) for x in node.attribute)
    return node.op_type in ("MatMul", "Gemm") and all(defaults[name] == x for name, x in attributes)


def _block(channels: int) -> int:
    """How many channels are rotated together."""
    return math.gcd(channels, _ROTATED_CHANNELS)


def _hadamard(size: int) -> np.ndarray:
    """`[size, size]`, for a power of two. It is symmetric, and its own inverse."""
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix / np.float32(math.sqrt(size))


def _round(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[I, O]`, rotated, as its levels `[I, O]` and their scales `[O]`."""
    block = _block(len(kernel))
    rotated = (_hadamard(block) @ kernel.reshape(-1, block, kernel.shape[1])).reshape(kernel.shape)
    scales = np.maximum(np.abs(rotated).max(0) / _LEVELS, _TINY)
    return (np.rint(rotated / scales) + _ZERO).astype(np.uint8), scales


def _product(x: str, kernel: str, bias: list[str], y: str, block: int) -> list[onnx.NodeProto]:
    """The nodes for `y = x @ kernel`, plus the `bias` if there is one."""
    nodes: list[onnx.NodeProto] = []

    def add(op: str, *inputs: str, outputs: int = 1, **attributes: Any) -> list[str]:
        names = [f"{y}/{len(nodes)}.{index}" for index in range(outputs)]
        nodes.append(onnx.helper.make_node(op, inputs, names, **attributes))
        return names

    blocks = add("Reshape", x, f"int8/blocks_{block}")
    blocks = add("MatMul", *blocks, f"int8/rotation_{block}")
    rotated = add("Reshape", *blocks, *add("Shape", x), allowzero=1)
    peaks = add("Max", *add("ReduceMax", *add("Abs", *rotated), "int8/last"), "int8/tiny")
    levels, step, zero = add("DynamicQuantizeLinear", *add("Div", *rotated, *peaks), outputs=3)
    sums = add("MatMulInteger", levels, f"{kernel}/int8", zero, "int8/zero")
    scaled = add("Mul", *add("Cast", *sums, to=onnx.TensorProto.FLOAT), *add("Mul", step, f"{kernel}/scales"))
    product = add("Mul", *scaled, *peaks)
    if bias:
        add("Add", *product, *bias)
    nodes[-1].output[0] = y
    return nodes
