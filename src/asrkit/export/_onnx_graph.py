"""From a TensorFlow function to an ONNX graph, by tf2onnx."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import onnx
import onnx.inliner
import onnx.parser
import tensorflow as tf
from tf2onnx import tf_loader, tfonnx
from tf2onnx.convert import make_default_custom_op_handler

from asrkit.errors import ModelError
from asrkit.export._signatures import Tensors, graph, refuse_python
from asrkit.inference import import_runtime, muted

_OPSET, _IR_VERSION = 18, 8
_DOMAIN = "asrkit"

# The TensorFlow ops that tf2onnx lacks or changes. It rounds integers towards zero, and makes a selection a
# product, through which NaN in the padding would leak. A complex number is a last axis of two.
_OPS = [
    "FloorMod (x, y) => (z) { z = Mod(x, y) }",
    "FloorDiv (x, y) => (z) { rest = Mod(x, y)  whole = Sub(x, rest)  z = Div(whole, y) }",
    "SelectV2 (condition, x, y) => (z) { z = Where(condition, x, y) }",
    """RFFT (x, sizes) => (z) {
        last = Constant<value_ints = [-1]>()  column = Unsqueeze(x, last)  size = Squeeze(sizes)
        z = DFT<axis = -2, onesided = 1>(column, size)
    }""",
    "Real (z) => (x) { part = Constant<value_int = 0>()  x = Gather<axis = -1>(z, part) }",
    "Imag (z) => (y) { part = Constant<value_int = 1>()  y = Gather<axis = -1>(z, part) }",
    "ComplexAbs (z) => (r) { last = Constant<value_ints = [-1]>()  r = ReduceL2<keepdims = 0>(z, last) }",
]
_FUNCTIONS = [
    onnx.parser.parse_function(f'<domain: "{_DOMAIN}", opset_import: ["": {_OPSET}]> {text}') for text in _OPS
]


def convert(
    function: Callable[..., Tensors],
    inputs: Mapping[str, tf.TensorSpec],
    weights: Mapping[str, keras.Variable],
    *,
    optimize: bool = False,
) -> onnx.ModelProto:
    """The graph of `function`. Each of `weights` that it reads is an initializer of that name, with no data.

    The converter never sees their values, of which it would hold several copies. With `optimize`, the graph
    runs well even where the runtime's own optimizers are off.
    """
    names = {f"weight_{index}": name for index, name in enumerate(weights)}

    def stateless(**tensors: tf.Tensor) -> Tensors:
        with keras.StatelessScope([(weights[name], tensors.pop(key)) for key, name in names.items()]):
            return function(**tensors)

    specs = {key: tf.TensorSpec(weights[name].shape, weights[name].dtype) for key, name in names.items()}
    trace = graph(stateless, **inputs, **specs).get_concrete_function()
    refuse_python(trace)
    model = _translate(trace)
    for body in bodies(model.graph):
        _hoist_invariants(body)
    if optimize:
        model = _optimize(model)
    _declare_weights(model.graph, names)
    return model


def _translate(trace: Any) -> onnx.ModelProto:
    """`tf2onnx.convert.from_function` without its optimizers, which are slow."""
    inputs = [x.name for x in trace.inputs if x.dtype != tf.resource]
    outputs = {x.name: name for name, x in trace.structured_outputs.items()}
    names = {name: spec.name for name, spec in zip(inputs, trace.structured_input_signature[0], strict=False)}
    handlers: dict[str, Any] = {
        each.name: (make_default_custom_op_handler(_DOMAIN), []) for each in _FUNCTIONS
    }
    with muted(), tf.device("/cpu:0"):
        frozen = tf_loader.from_function(trace, inputs, list(outputs))
        with tf.Graph().as_default() as source:
            tf.import_graph_def(frozen, name="")
            translated = tfonnx.process_tf_graph(
                source,
                continue_on_error=True,
                opset=_OPSET,
                custom_op_handlers=handlers,
                input_names=inputs,
                output_names=list(outputs),
                tensors_to_rename=names | outputs,
            )
        model = translated.make_model("")
    for body in bodies(model.graph):
        del body.value_info[:]  # They are TensorFlow's types, complex ones among them.
        for node in body.node:
            if node.op_type == "Identity":  # One that was a TensorArray keeps that op's other inputs.
                del node.input[1:]
    model.functions.extend(_FUNCTIONS)
    model = onnx.inliner.inline_local_functions(model)
    kinds = {node.op_type for body in bodies(model.graph) for node in body.node}
    if missing := sorted(kind for kind in kinds if not onnx.defs.has(kind)):
        raise ModelError(
            f"This model cannot be converted to ONNX, which has no op for {', '.join(missing)}. "
            "Use --format savedmodel."
        )
    return _with_standard_ops(model)


def _with_standard_ops(model: onnx.ModelProto) -> onnx.ModelProto:
    del model.opset_import[:]
    model.opset_import.add(domain="", version=_OPSET)
    model.ir_version = _IR_VERSION
    return model


def _optimize(model: onnx.ModelProto) -> onnx.ModelProto:
    """At ONNX Runtime's basic level, which keeps to standard ops."""
    runtime = import_runtime("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4  # Its errors are raised too.
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = path = str(Path(folder, "graph.onnx"))
        try:
            runtime.InferenceSession(
                model.SerializeToString(),
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=["MatMulAddFusion"],  # Products are going to be replaced.
            )
        except Exception as error:  # Its classes have no other base in common.
            raise ModelError(
                f"ONNX Runtime cannot run this model: {str(error).strip()}. Use --format savedmodel."
            ) from error
        return _with_standard_ops(onnx.load(path))


def bodies(outer: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """`outer`, and the bodies and branches in it at any depth."""
    yield outer
    for node in outer.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from bodies(attribute.g)


def _rename_uses(outer: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for body in bodies(outer):
        for node in body.node:
            node.input[:] = [names.get(name, name) for name in node.input]


def _hoist_invariants(outer: onnx.GraphProto) -> None:
    """Let loops read from outside what they never change. A runtime would copy those weights at each turn."""
    for loop in [node for node in outer.node if node.op_type == "Loop"]:
        body = onnx.helper.get_node_attr_value(loop, "body")
        copies = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Identity"}
        # The count and the condition come first among the inputs, and the condition among the body's outputs.
        for index in reversed(range(2, len(body.input))):
            source = body.output[index - 1].name
            while source in copies:
                source = copies[source]
            if source != body.input[index].name or loop.output[index - 2] in {x.name for x in outer.output}:
                continue
            _rename_uses(body, {source: loop.input[index]})
            _rename_uses(outer, {loop.output[index - 2]: loop.input[index]})
            del loop.input[index], loop.output[index - 2], body.input[index], body.output[index - 1]
        _drop_unread_copies(body)


def _read_names(outer: onnx.GraphProto) -> set[str]:
    read = {name for body in bodies(outer) for node in body.node for name in node.input}
    return read | {output.name for output in outer.output}


def drop_unread(outer: onnx.GraphProto) -> None:
    """Remove the initializers that nothing reads."""
    read = _read_names(outer)
    for index in reversed(range(len(outer.initializer))):
        if outer.initializer[index].name not in read:
            del outer.initializer[index]


def _drop_unread_copies(body: onnx.GraphProto) -> None:
    for node in reversed(list(body.node)):
        if node.op_type == "Identity" and node.output[0] not in _read_names(body):
            body.node.remove(node)


def _declare_weights(outer: onnx.GraphProto, names: Mapping[str, str]) -> None:
    """Turn the inputs that stand for weights into initializers, under the weights' own names."""
    read = _read_names(outer)
    for value in [value for value in outer.input if value.name in names]:
        if value.name in read:
            kind = value.type.tensor_type
            sizes = [axis.dim_value for axis in kind.shape.dim]
            outer.initializer.add(name=names[value.name], data_type=kind.elem_type, dims=sizes)
        outer.input.remove(value)
    _rename_uses(outer, names)
