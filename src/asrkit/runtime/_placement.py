"""Which ops of a traced function could not run on a GPU, found out without one.

TensorFlow's CUDA wheel lists its GPU kernels on any machine. The list has no public API, so this file
imports from `tensorflow.python`, as only `_heartbeat.py` does besides.
"""

import collections
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels

from asrkit.errors import DeviceError
from asrkit.runtime._compilation import CPU_FORM, is_compiled

_IN_CPU_FORM = re.compile(rf"(?:gradient_tape/)?(?P<layer>(?:.*?/)??){CPU_FORM}(?:_\d+)?/(?P<form>\w+)/")


@dataclasses.dataclass(frozen=True)
class Finding:
    """An op that would keep a function from running on a GPU, or from running well there."""

    op: str
    dtypes: tuple[str, ...]
    node: str
    """Its name, after those of the calls that lead to it."""
    problem: str

    @property
    def layer(self) -> str:
        """Its name scope. Keras opens one for each layer."""
        return self.node.rpartition("/")[0]

    def __str__(self) -> str:
        dtypes = f" ({', '.join(self.dtypes)})" if self.dtypes else ""
        return f"{self.op}{dtypes} in {self.layer or 'no layer'} {self.problem}"


def can_audit() -> bool:
    """Builds without CUDA, such as `tensorflow-cpu` and those for macOS and Arm, list no GPU kernels."""
    return tf.test.is_built_with_cuda()


def audit(function: tf.types.experimental.ConcreteFunction) -> list[Finding]:
    """Check every op of `function` and of all that it calls, loops and branches included.

    An op needs a kernel for its types: an XLA-GPU one inside a `jit_compile=True` function, and elsewhere a
    GPU or default-device one. No tensor may hold strings, no cuDNN call may be time-major, and no op may
    belong to a form that is meant for a CPU. The devices that the trace names are ignored, and a function
    that many layers share is reported under the first.

    Raises:
        DeviceError: if not `can_audit()`.
    """
    if not can_audit():
        raise DeviceError(
            "This build of TensorFlow has no CUDA support, so it lists no GPU kernels to check against. "
            "Run the placement audit with the `tensorflow` package for x86-64 Linux; it needs no GPU."
        )
    graph = function.graph.as_graph_def()
    library = {definition.signature.name: definition for definition in graph.library.function}
    nodes = _walk(graph.node, "", is_compiled(function.function_def), library, set())
    findings: dict[str, Finding] = {}
    for node, name, xla in nodes:
        if place := _IN_CPU_FORM.match(name):
            finding = Finding(place["form"], (), place["layer"] + place["form"], "is a form meant for a CPU")
        elif problem := _problem(node, xla):
            finding = Finding(node.op, _dtypes(node), name, problem)
        else:
            continue
        findings.setdefault(str(finding), finding)
    return list(findings.values())


def _walk(
    nodes: Iterable[Any], scope: str, xla: bool, library: Mapping[str, Any], seen: set[tuple[str, bool]]
) -> Iterator[tuple[Any, str, bool]]:
    """Every node with its full name, and whether XLA compiles it."""
    for node in nodes:
        name = _full_name(scope, node.name)
        callees = [callee.name for attr in node.attr.values() for callee in (attr.func, *attr.list.func)]
        if node.op in library:
            callees.append(node.op)
        else:
            yield node, name, xla
        for callee in sorted(filter(library.__contains__, callees)):
            inside = xla or is_compiled(node) or is_compiled(library[callee])
            if (callee, inside) not in seen:
                seen.add((callee, inside))
                yield from _walk(library[callee].node_def, name.rpartition("/")[0], inside, library, seen)


def _full_name(scope: str, name: str) -> str:
    """Loop bodies and branches repeat the scopes around them, as far out as the nearest function."""
    outer, inner = scope.split("/") if scope else [], name.split("/")
    repeated = max(n for n in range(len(outer) + 1) if outer[len(outer) - n :] == inner[:n])
    return "/".join([*outer, *inner[repeated:]])


def _problem(node: Any, xla: bool) -> str | None:
    if node.op != "Placeholder":  # An argument, which is fed and never run.
        devices, kind = (("XLA_GPU_JIT",), "XLA-GPU") if xla else (("GPU", "DEFAULT"), "GPU")
        candidates = [kernel for device in devices for kernel in _kernels().get((node.op, device), ())]
        if not any(_accepts(kernel, node) for kernel in candidates):
            return f"has no {kind} kernel{' for these types' if candidates else ''}"
    if node.op == "CudnnRNNV3" and node.attr["time_major"].b:
        return "is time-major, which fails on a ragged batch after a full one: pass time_major=False"
    return "holds strings, which a GPU cannot" if "string" in _dtypes(node) else None


@functools.cache
def _kernels() -> dict[tuple[str, str], list[Any]]:
    with tf.init_scope(), tf.device("CPU"):  # XLA registers its kernels, for every device, at its first use.
        tf.function(lambda x: -x, jit_compile=True, autograph=False)(tf.zeros(1))
    table = collections.defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        table[kernel.op, kernel.device_type].append(kernel)
    return dict(table)


def _accepts(kernel: Any, node: Any) -> bool:
    if kernel.label != (node.attr["_kernel"].s.decode() if "_kernel" in node.attr else ""):
        return False
    return all(
        _allows(constraint.allowed_values.list, node.attr[constraint.name])
        for constraint in kernel.constraint
        if constraint.name in node.attr
    )


def _allows(allowed: Any, attr: Any) -> bool:
    kind = attr.WhichOneof("value")
    if kind in ("s", "i", "b"):
        return getattr(attr, kind) in getattr(allowed, kind)
    return all(dtype in allowed.type for dtype in _types(attr))


def _types(attr: Any) -> list[int]:
    return [attr.type] if attr.HasField("type") else list(attr.list.type)


def _dtypes(node: Any) -> tuple[str, ...]:
    attrs = (node.attr[name] for name in sorted(node.attr) if not name.startswith("_"))
    return tuple(dict.fromkeys(tf.as_dtype(dtype).name for attr in attrs for dtype in _types(attr)))
