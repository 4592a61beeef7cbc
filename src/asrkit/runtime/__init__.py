"""Devices, strategies, precision, and what XLA compiles."""

from asrkit.runtime._compilation import graph_options

__all__ = ["graph_options"]
