"""Merging the ops between an update's blocks into a few XLA programs.

On a GPU, each op outside XLA is a launch of its own, and many wait for the host. Compiling a whole update as
one program would compile every block again. So the update is traced with both passes, and then cut at the ops
that stay apart: the programs that blocks share, and cuDNN's RNNs. What lies before, between and after them
becomes one program each, which for a Conformer makes three. No layer needs to know of it.
"""

import collections
from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from asrkit._console import log
from asrkit.runtime._compilation import add_functions, is_compiled_call, merging
from asrkit.runtime._mergeable import MEASURES, is_mergeable, size_inputs

_APART = frozenset({"Placeholder", "ReadVariableOp", "CudnnRNNV3", "CudnnRNNBackpropV3"})
_PASSING = frozenset({"Identity", "IdentityN", "StopGradient", "PreventGradient", "EnsureShape"})
_RESHAPING = frozenset({"Reshape", "ExpandDims", "Squeeze"})
_VIEWS = "views"
_OUTSIDE = -1  # As a place: in no program.

Values = dict[Any, tf.Tensor]  # By the `ref()` of a traced tensor, what stands for it.


def views(x: tf.Tensor) -> list[tf.Tensor]:
    """`tf.unstack`, kept out of every program: there it would copy, and outside it shares the memory."""
    return tf.unstack(x, name=_VIEWS)


def in_few_programs(function: Callable[..., Any], *inputs: Any) -> Any:
    """`function(*inputs)`, in a graph that is being traced. It takes and gives nests of tensors."""
    with merging():
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, inputs)
        traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    cut = _Cut(traced.graph)
    if cut.obstacle:
        log.warning("%s. So the ops between the blocks run one by one, which is slower.", cut.obstacle)
        return function(*inputs)
    given = [*tf.nest.flatten(inputs), *traced.captured_inputs]
    outputs = iter(cut.replay(dict(zip((x.ref() for x in traced.graph.inputs), given, strict=True))))
    return tf.nest.map_structure(lambda x: None if x is None else next(outputs), traced.structured_outputs)


class _Cut:
    """A graph in stages. In each, a program runs first, and then the ops that stay apart.

    Attributes:
        obstacle: Why the graph cannot be cut, if it cannot.
    """

    def __init__(self, graph: Any) -> None:
        self._library, self._outputs = graph.as_graph_def().library, list(map(_source, graph.outputs))
        self._ops = _needed(graph, self._outputs)
        calls = collections.Counter(op.get_attr("f").name for op in self._ops if is_compiled_call(op))
        self._apart: set[tf.Operation] = set()
        self._static: set[tf.Operation] = set()  # Their values follow from shapes.
        self._on_host: set[tf.Operation] = set()  # Lengths, which TensorFlow works out on the host.
        self._stages: dict[tf.Operation, int] = {}
        self.obstacle: str | None = None
        for op in self._ops:
            is_shared = is_compiled_call(op) and calls[op.get_attr("f").name] > 1
            self._classify(op, is_shared or op.type in _APART or _is_views(op))
        self._places: dict[tf.Operation, set[int]] = collections.defaultdict(set)
        self._results: dict[int, Values] = collections.defaultdict(dict)
        self._measured: dict[int, Values] = collections.defaultdict(dict)
        self._place_ops()

    def _classify(self, op: tf.Operation, is_apart: bool) -> None:
        sources = [_source(x).op for x in op.inputs]
        if all(x.dtype == tf.int32 for x in op.outputs) and self._on_host.issuperset(sources):
            self._on_host.add(op)
        if is_apart:
            self._apart.add(op)
            self._stages[op] = max((self._stages[source] for source in sources), default=_OUTSIDE)
            return
        self._stages[op] = max((self._stages[each] + (each in self._apart) for each in sources), default=0)
        if is_compiled_call(op):
            return
        if not is_mergeable(op):
            self.obstacle = self.obstacle or f"asrkit does not compile the op {op.type}, at {op.name}"
        elif not self._static.issuperset(_source(x).op for x in size_inputs(op)):
            self.obstacle = self.obstacle or f"The shape of {op.name} depends on a batch's values"
        elif op.type in MEASURES or self._static.issuperset(sources):
            self._static.add(op)

    def _place_ops(self) -> None:
        """From the outputs backwards: where each op is worked out, and what each program must hand on."""
        for x in self._outputs:
            self._want(x, _OUTSIDE)
        for op in reversed(self._ops):
            stage = self._stages[op]
            for place in self._places[op]:
                for x in map(_source, op.inputs):
                    if op.type in MEASURES and place != stage:
                        self._measured[stage][x.ref()] = x
                        self._want(x, stage)
                    elif place == _OUTSIDE and x.op in self._on_host and not is_compiled_call(op):
                        self._places[x.op].add(_OUTSIDE)
                    else:
                        self._want(x, place)

    def _want(self, x: tf.Tensor, place: int) -> None:
        stage = self._stages[x.op]
        if x.op in self._apart:
            self._places[x.op].add(_OUTSIDE)
        elif x.op.type == "Const" or (place != _OUTSIDE and self._is_redone(x.op)):
            self._places[x.op].add(place)
        else:
            self._places[x.op].add(stage)
            if place != stage:
                self._results[stage][x.ref()] = x

    def _is_redone(self, op: tf.Operation) -> bool:
        """Whether each program does `op` itself. Handed on, a size would go through the host, and a reshaped
        tensor or a rounded weight would be a copy."""
        is_rounding = op.type == "Cast" and _source(op.inputs[0]).op in self._apart
        return op in self._static or op.type in _RESHAPING or is_rounding

    def replay(self, outside: Values) -> list[tf.Tensor]:
        """Add the stages to the current graph. `outside` has the traced graph's inputs."""
        shapes: Values = {}
        add_functions(self._library)
        for stage in range(_OUTSIDE, max(self._stages.values()) + 1):
            if self._results[stage] or self._measured[stage]:
                results, measured = self._program(stage, outside, shapes)()
                outside.update(zip(self._results[stage], results, strict=True))
                shapes.update(zip(self._measured[stage], measured, strict=True))
            for op in self._ops:
                if self._stages[op] == stage and _OUTSIDE in self._places[op] and op.type != "Placeholder":
                    _repeat(op, [outside[_source(x).ref()] for x in op.inputs], outside)
        return [outside[x.ref()] for x in self._outputs]

    def _program(self, stage: int, outside: Values, shapes: Values) -> Callable[[], Any]:
        def program() -> tuple[list[tf.Tensor], list[tf.Tensor]]:
            ops, values = [op for op in self._ops if stage in self._places[op]], dict(outside)
            if any(map(is_compiled_call, ops)):
                add_functions(self._library)
            for op in ops:
                sources = list(map(_source, op.inputs))
                if op.type in MEASURES and self._stages[op] != stage:
                    _repeat(op, [_stand_in(x, shapes[x.ref()]) for x in sources], values)
                else:
                    _repeat(op, [values[x.ref()] for x in sources], values)
            measured = [_shape_carrier(values[key]) for key in self._measured[stage]]
            return [values[key] for key in self._results[stage]], measured

        program.__name__ = f"stage{stage}"
        return tf.function(program, jit_compile=True, autograph=False)


def _source(x: tf.Tensor) -> tf.Tensor:
    while x.op.type in _PASSING:
        x = x.op.inputs[x.value_index]
    return x


def _is_views(op: tf.Operation) -> bool:
    return op.type == "Unpack" and op.name.rpartition("/")[2].startswith(_VIEWS)


def _needed(graph: Any, outputs: Iterable[tf.Tensor]) -> list[tf.Operation]:
    """In the order of the trace: the ops that the outputs need, and those that run for their effect."""
    needed = {x.op for x in outputs} | {op for op in graph.control_outputs if op.type != "ReadVariableOp"}
    for op in reversed(graph.get_operations()):
        if op in needed:
            needed.update(_source(x).op for x in op.inputs)
    return [op for op in graph.get_operations() if op in needed]


def _repeat(op: tf.Operation, inputs: list[tf.Tensor], values: Values) -> None:
    """Add `op` to the current graph, and its outputs to `values`."""
    attributes = {key: value for key, value in op.node_def.attr.items() if key != "_class"}
    graph, dtypes = tf.compat.v1.get_default_graph(), [x.dtype for x in op.outputs]
    twin = graph.create_op(op.type, inputs, dtypes, name=op.name, attrs=attributes)
    for old, new in zip(op.outputs, twin.outputs, strict=True):
        new.set_shape(old.shape)
        values[old.ref()] = new


def _shape_carrier(x: tf.Tensor) -> tf.Tensor:
    """An empty tensor that brings `x`'s shape to a later program, and keeps none of its memory."""
    return tf.zeros(tf.concat([[0], tf.shape(x)], 0))


def _stand_in(x: tf.Tensor, carrier: tf.Tensor) -> tf.Tensor:
    """A tensor like `x` to be measured, which XLA never makes."""
    return tf.zeros(tf.shape(carrier)[1:], x.dtype)
