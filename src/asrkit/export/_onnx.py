"""ONNX files of standard ops: one for an utterance of any length, and one for a stream's step."""

import functools
import math
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.decoding import stream_state
from asrkit.export._graph_format import GraphFormat, refuse_attention
from asrkit.export._signatures import Tensors, portable, recognize_one, step_one
from asrkit.inference import ONNX, Manifest, as_metadata, import_runtime, stream_file
from asrkit.models import Head, SpeechModel
from asrkit.pretrained import LazyArrays
from asrkit.store import shared_value
from asrkit.text import Tokenizer

_PRODUCER = "asrkit"
_LARGEST_FILE = 2**31 - 2**27  # Protobuf's limit, less room for the graph.
_LARGEST_INT8_FILE = 2**28  # Weights that lie apart load sooner, and are not held twice.
_MANY_NODES = 6000  # Beyond this, a runtime spends seconds of each load on its optimizers.
_PAGE = 2**16  # A runtime maps weights that start on a page, rather than copying them.


class Onnx(GraphFormat):
    name, takes_int8 = ONNX, True

    def check_installed(self) -> None:
        for module in "onnxruntime", "onnx", "tf2onnx":
            import_runtime(module)

    def companions(self, path: Path) -> list[Path]:
        return [_weights_file(path), stream_file(path)]

    def check_model(self, model: SpeechModel, manifest: Manifest) -> None:
        refuse_attention(model, manifest, "ONNX")

    def write(self, model: SpeechModel, tokenizer: Tokenizer, manifest: Manifest, path: Path) -> None:
        from asrkit.export._onnx_graph import convert  # These need the extra.
        from asrkit.export._onnx_int8 import quantize

        head, piece_bytes, weights = (
            model.heads[manifest.head],
            tokenizer.piece_bytes(),
            model.named_weights(),
        )

        int8 = manifest.weights == "int8"

        def recognize(audio: tf.Tensor) -> Tensors:
            return recognize_one(model, head, piece_bytes, audio)

        graphs = {path: convert(recognize, {"audio": tf.TensorSpec([None])}, weights, optimize=int8)}
        if manifest.chunk_samples is not None:
            step, inputs = _step_from_zeros(model, head, piece_bytes, manifest.chunk_samples)
            graphs[stream_file(path)] = convert(step, inputs, weights, optimize=int8)
        values = LazyArrays({name: functools.partial(shared_value, x) for name, x in weights.items()})
        if int8:
            # A power spectrum cannot bear rounding, and a head is too small to gain much.
            encoder = {name: values[name] for name in values if name.startswith("encoder/")}
            for graph in graphs.values():
                values |= quantize(graph.graph, encoder)
                if len(graph.graph.node) > _MANY_NODES:
                    graph.doc_string = Manifest.OPTIMIZED
        limit = _LARGEST_INT8_FILE if int8 else _LARGEST_FILE
        checksum = _add_weights(list(graphs.values()), values, limit, _weights_file(path))
        for key, value in as_metadata(manifest, tokenizer).items():
            graphs[path].metadata_props.add(key=key, value=value)
        for file, graph in graphs.items():
            graph.producer_name = _PRODUCER
            graph.metadata_props.add(key="weights", value=f"{checksum:08x}")
            file.write_bytes(graph.SerializeToString())


def _weights_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _step_from_zeros(
    model: SpeechModel, head: Head, piece_bytes: Sequence[bytes], chunk_samples: int
) -> tuple[Any, dict[str, tf.TensorSpec]]:
    """A stream's step and its inputs. No graph gives the first state, so the step takes zeros for it."""
    with portable():
        first = {name: x.numpy() for name, x in stream_state(model, head, 1).items()}

    def step(audio: tf.Tensor, length: tf.Tensor, started: tf.Tensor, **state: tf.Tensor) -> Tensors:
        state |= {name: tf.where(started > 0, state[name], x) for name, x in first.items() if x.any()}
        labels, state = step_one(model, head, piece_bytes, audio, length, state)
        state["started"] = tf.maximum(started, 1)
        return labels | {f"next_{name}": x for name, x in state.items()}

    scalar = tf.TensorSpec([], tf.int32)
    inputs = {"audio": tf.TensorSpec([chunk_samples]), "length": scalar, "started": scalar}
    return step, inputs | {name: tf.TensorSpec(x.shape, x.dtype) for name, x in first.items()}


def _add_weights(graphs: Sequence[Any], weights: Mapping[str, np.ndarray], limit: int, overflow: Path) -> int:
    """Fill in the initializers that were left empty, and give a checksum of their values.

    If they take more than `limit` bytes, they go to `overflow`, once for all graphs.
    """
    from onnx.helper import tensor_dtype_to_np_dtype

    empty: dict[str, list[Any]] = {}
    for graph in graphs:
        for tensor in graph.graph.initializer:
            if tensor.name in weights:
                empty.setdefault(tensor.name, []).append(tensor)
    sizes = (math.prod(x.dims) * tensor_dtype_to_np_dtype(x.data_type).itemsize for x, *_ in empty.values())
    is_large = sum(sizes) > limit
    checksum = 0
    for name, tensors in empty.items():
        content = weights[name].tobytes()
        checksum = zlib.crc32(content, checksum)
        if is_large and len(content) >= _PAGE:
            _store_apart(tensors, content, overflow)
        else:
            for tensor in tensors:
                tensor.raw_data = content
    return checksum


def _store_apart(tensors: Sequence[Any], content: bytes, path: Path) -> None:
    with path.open("ab") as file:
        file.write(bytes(-file.tell() % _PAGE))
        place = {"location": path.name, "offset": file.tell(), "length": len(content)}
        file.write(content)
    for tensor in tensors:
        tensor.data_location = tensor.EXTERNAL
        for key, value in place.items():
            tensor.external_data.add(key=key, value=str(value))
