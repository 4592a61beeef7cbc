"""What the trainer tells layers while it traces an update: their low-rank additions, and what learns."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import tensorflow as tf


class Dependence:
    """Which tensors of a graph are computed from some others, the sources."""

    def __init__(self, sources: Iterable[tf.Tensor]) -> None:
        self._known = {source.op: True for source in sources}
        self._graphs = {op.graph for op in self._known}

    def __contains__(self, tensor: tf.Tensor) -> bool:
        if not tf.is_symbolic_tensor(tensor):
            return False
        if tensor.graph not in self._graphs:  # Inside a loop or a function, its inputs cannot be followed.
            return True
        waiting = [tensor.op]
        while waiting:
            op = waiting.pop()
            if op in self._known:
                continue
            if unknown := [x.op for x in op.inputs if x.op not in self._known]:
                waiting += [op, *unknown]
            else:
                self._known[op] = any(self._known[x.op] for x in op.inputs)
        return self._known[tensor.op]


@dataclasses.dataclass(frozen=True)
class Learning:
    """An update that is being traced.

    Attributes:
        adapters: By the `id` of a kernel, the two thin matrices whose product is added to it.
        needs_gradient: The tensors that are computed from a weight that learns.
        known: By the `id` of a block, its output, which it then need not compute.
        half: By the `id` of a kernel, its value in the type that it is multiplied in.
        outputs: By the `id` of a block, what it has computed.
    """

    adapters: Mapping[int, tuple[tf.Tensor, tf.Tensor]]
    needs_gradient: Dependence
    known: Mapping[int, tf.Tensor]
    half: Mapping[int, tf.Tensor]
    outputs: dict[int, tf.Tensor] = dataclasses.field(default_factory=dict)


_learning: ContextVar[Learning | None] = ContextVar("learning", default=None)


def current_learning() -> Learning | None:
    return _learning.get()


@contextmanager
def learning(
    adapters: Mapping[int, tuple[tf.Tensor, tf.Tensor]],
    learned: Iterable[tf.Tensor],
    known: Mapping[int, tf.Tensor] | None = None,
    half: Mapping[int, tf.Tensor] | None = None,
) -> Iterator[Learning]:
    update = Learning(adapters, Dependence(learned), known or {}, half or {})
    token = _learning.set(update)
    try:
        yield update
    finally:
        _learning.reset(token)
