"""Keeping a traced function from one process to the next, beside XLA's compiled code.

A trace is stored as a graph of one call, with all functions in its library. Each function is named after its
content, so that it clashes with none that this process has traced. The process that made a trace runs the
stored form too, since XLA's keys hold those names.
"""

import functools
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from asrkit._console import log
from asrkit._files import atomic_file
from asrkit.runtime._compilation import add_functions
from asrkit.runtime._compile_cache import IMPORTED_AT, compile_cache_folder

_VERSION = 1
_CALL, _NOTES, _VARIABLE = "call", "notes", "variable_"

Trace = tuple[Any, Any]  # A concrete function, and what tracing it has shown, as plain data.


def kept_trace(
    key: object,
    trace: Callable[[], Trace],
    *,
    arguments: Sequence[Any],
    variables: Sequence[tf.Variable],
    outputs: Callable[..., Any],
) -> Trace:
    """What `trace` gives, or gave in an earlier process.

    Args:
        key: Its `repr` says all that the trace depends on, but for asrkit's code. With None, nothing is kept.
        arguments: Those that the function is traced for.
        variables: All that it may capture.
        outputs: Makes its result of the flat tensors.
    """
    if key is None or (folder := compile_cache_folder()) is None:
        return trace()
    if max(changed for _, _, changed in _source_state()) > IMPORTED_AT:
        return trace()  # The code that runs may not be that of the files.
    facts = repr([_VERSION, _source_state(), tf.__version__, keras.__version__, key])
    file = folder / f"trace_{hashlib.sha256(facts.encode()).hexdigest()[:32]}.pb"
    try:
        graph = tf.compat.v1.GraphDef.FromString(file.read_bytes())
    except FileNotFoundError:
        graph = _as_graph(*trace(), variables)
        try:
            with atomic_file(file) as partial:
                partial.write_bytes(graph.SerializeToString())
        except OSError as error:
            log.warning("The traced update is not kept: %s: %s.", folder, error.strerror)
    nodes = {node.name: node for node in graph.node}

    def call(*given: Any) -> Any:
        add_functions(graph.library)
        inputs = [x.handle if isinstance(x, tf.Variable) else x for x in tf.nest.flatten(given)]
        for name in nodes[_CALL].input:
            if name.startswith(_VARIABLE):
                inputs.append(variables[int(name.removeprefix(_VARIABLE))].handle)
            else:
                inputs.append(tf.constant(tf.make_ndarray(nodes[name].attr["value"].tensor)))
        attributes = dict(nodes[_CALL].attr)
        types = list(map(tf.as_dtype, attributes["Tout"].list.type))
        current = tf.compat.v1.get_default_graph()
        return outputs(*current.create_op("StatefulPartitionedCall", inputs, types, attrs=attributes).outputs)

    function = tf.function(call, autograph=False).get_concrete_function(*arguments)
    return function, json.loads(nodes[_NOTES].attr["json"].s)


@functools.cache
def _source_state() -> list[tuple[str, int, int]]:
    """The version alone would miss an edit in a checkout."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [(str(file), (stat := file.stat()).st_size, stat.st_ctime_ns) for file in files]


def _as_graph(function: Any, notes: Any, variables: Sequence[tf.Variable]) -> Any:
    graph = tf.compat.v1.GraphDef(library=function.graph.as_graph_def().library)
    graph.library.function.append(function.function_def)
    graph.node.add(name=_NOTES).attr["json"].s = json.dumps(notes).encode()
    call = graph.node.add(name=_CALL)
    call.attr["_disable_call_shape_inference"].b = True  # It would take as long as tracing does.
    call.attr["Tin"].list.type.extend(x.dtype.as_datatype_enum for x in function.inputs)
    call.attr["Tout"].list.type.extend(x.dtype.as_datatype_enum for x in function.outputs)
    call.attr["f"].func.name = _rename(graph.library, function.function_def.signature.name)
    numbers = {id(variable.handle): number for number, variable in enumerate(variables)}
    for index, captured in enumerate(function.captured_inputs):
        if captured.dtype == tf.resource:
            call.input.append(f"{_VARIABLE}{numbers[id(captured)]}")
        else:
            call.input.append(f"constant_{index}")
            graph.node.add(name=call.input[-1]).attr["value"].tensor.CopyFrom(tf.make_tensor_proto(captured))
    return graph


def _rename(library: Any, outermost: str) -> str:
    """Name that function, and all that it calls, after their content, and drop the rest. Gives its name."""
    functions = {each.signature.name: each for each in library.function}
    renamed: dict[str, bytes] = {}

    @functools.cache
    def rename(name: str) -> str:
        function = functions[name]
        for callee in _callees(function):
            callee.name = rename(callee.name)
        function.signature.name = name.rstrip("0123456789")
        function.signature.name += hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()[
            :16
        ]
        renamed[function.signature.name] = function.SerializeToString()
        return function.signature.name

    name = rename(outermost)
    library.Clear()
    for serialized in renamed.values():
        library.function.add().ParseFromString(serialized)
    return name


def _callees(function: Any) -> Iterator[Any]:
    for node in function.node_def:
        if node.op.endswith(("Call", "While", "If", "Case")):
            for attribute in node.attr.values():
                yield from (each for each in (attribute.func, *attribute.list.func) if each.name)
