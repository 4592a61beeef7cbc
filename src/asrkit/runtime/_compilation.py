"""What XLA compiles, and which device a graph is built for."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class GraphOptions:
    xla: bool | None = None
    target: Literal["cpu", "gpu"] | None = None
    recompute: bool = False
    fused_attention: frozenset = frozenset()

    @property
    def for_gpu(self) -> bool:
        if self.target is None:
            return bool(tf.config.get_visible_devices("GPU"))
        return self.target == "gpu"


CPU_FORM = "cpu_form"  # The name scope by which the placement audit knows one.
_XLA_FLAG = "_XlaMustCompile"

_options: ContextVar[GraphOptions] = ContextVar("graph_options")
_inside_xla: ContextVar[bool] = ContextVar("inside_xla", default=False)
_merging: ContextVar[bool] = ContextVar("merging", default=False)


def current_options() -> GraphOptions:
    return _options.get(GraphOptions())


def inside_xla() -> bool:
    """Whether the ops being traced belong to a `compiled` function that XLA will compile."""
    return _inside_xla.get()


def will_be_compiled() -> bool:
    """The same, or whether they will be merged into a program afterwards."""
    return inside_xla() or _merging.get()


@contextmanager
def merging() -> Iterator[None]:
    token = _merging.set(True)
    try:
        yield
    finally:
        _merging.reset(token)


def is_compiled(definition: Any) -> bool:
    """Whether a `NodeDef` or a `FunctionDef` is marked for XLA."""
    return _XLA_FLAG in definition.attr and definition.attr[_XLA_FLAG].b


def is_compiled_call(op: tf.Operation) -> bool:
    """Whether `op` runs an XLA program."""
    return op.type.endswith("PartitionedCall") and is_compiled(op.node_def)


def add_functions(library: Any) -> None:
    """Let the graph that is being traced call a `FunctionDefLibrary`'s functions by name."""
    definitions = tf.compat.v1.GraphDef(library=library)
    tf.graph_util.import_graph_def(definitions)
    with tf.init_scope():  # The runtime looks them up in a table of its own.
        tf.graph_util.import_graph_def(definitions)


def cpu_form(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a function whose ops suit only a CPU, so that the placement audit reports them."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        with tf.name_scope(CPU_FORM), tf.name_scope(function.__name__.lstrip("_")):
            return function(*arguments)

    return call


@contextmanager
def graph_options(
    *, xla: bool | None = None, target: Literal["cpu", "gpu"] | None = None, recompute: bool = False
) -> Iterator[None]:
    """Choose how layers and losses build their graphs in this thread.

    Args:
        xla: Compile blocks and losses with XLA, once per input shape. `None` compiles only the losses.
        target: The device that the graph is for; on "gpu", RNNs use cuDNN. `None`: a GPU if one is visible.
        recompute: Keep only each block's input, and run the block again in the backward pass.
    """
    with using_options(GraphOptions(xla, target, recompute)):
        yield


@contextmanager
def using_options(options: GraphOptions) -> Iterator[None]:
    """For a backward pass, which may be traced after the options of its forward pass have ended."""
    token = _options.set(options)
    try:
        yield
    finally:
        _options.reset(token)


def fusing_attention(kinds: Iterable[Hashable]) -> AbstractContextManager[None]:
    """Within the current options, have cuDNN run these kinds of attention."""
    return using_options(dataclasses.replace(current_options(), fused_attention=frozenset(kinds)))


@contextmanager
def without_grappler() -> Iterator[None]:
    """Run graphs as they were traced. A graph must always be called this way, or it is prepared twice."""
    before = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": before})


def _shared_by_replicas(function: Any) -> Callable[..., Any]:
    """Under a strategy, TensorFlow traces a function again for each device. A pure one needs no such care."""
    traces: dict[str, Any] = {}

    def call(*tensors: Any) -> Any:
        plain = all(isinstance(x, tf.Tensor | int | float | str | None) for x in tf.nest.flatten(tensors))
        if tf.executing_eagerly() or not tf.distribute.has_strategy() or not plain:
            return function(*tensors)
        specs = tf.nest.map_structure(
            lambda x: tf.TensorSpec(x.shape, x.dtype) if tf.is_tensor(x) else x, tensors
        )
        key = repr(specs)
        if key not in traces:
            with tf.device(None):  # Each call is placed by its caller.
                traces[key] = function.get_concrete_function(*specs)
        return traces[key](*tensors)

    return call


def compiled(*, by_default: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Share one trace, and one XLA program per shape, among all callers of a pure function.

    Positional arguments are nests of tensors; keyword arguments are hashable constants. `by_default`
    says whether to use XLA when `graph_options` has not decided. Without XLA the function is simply called.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.cache
        def specialise(options: GraphOptions, constants: tuple[tuple[str, Any], ...]) -> Callable[..., Any]:
            def traced(*tensors: Any) -> Any:
                token = _inside_xla.set(True)
                try:
                    return function(*tensors, **dict(constants))
                finally:
                    _inside_xla.reset(token)

            traced.__name__ = function.__name__.lstrip("_")
            return _shared_by_replicas(tf.function(traced, jit_compile=True, autograph=False))

        @functools.wraps(function)
        def call(*tensors: Any, **constants: Any) -> Any:
            options = current_options()
            if inside_xla() or not (by_default if options.xla is None else options.xla):
                return function(*tensors, **constants)
            # Options that come to the same share their programs.
            settled = dataclasses.replace(options, xla=True, target="gpu" if options.for_gpu else "cpu")
            return specialise(settled, tuple(sorted(constants.items())))(*tensors)

        return call

    return decorate
