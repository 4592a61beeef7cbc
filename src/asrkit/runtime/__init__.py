"""Devices, strategies, precision, and what XLA compiles."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asrkit.runtime._compilation import graph_options

__all__ = ["graph_options"]


def __getattr__(name: str) -> Any:
    # Imported late, so that the cluster's checks and the memory readings need no TensorFlow.
    if name == "graph_options":
        from asrkit.runtime._compilation import graph_options

        return graph_options
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
