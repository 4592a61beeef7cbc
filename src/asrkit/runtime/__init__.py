"""Devices, strategies, precision, and what XLA compiles."""

import lazy_loader

# The names in __init__.pyi load at first use: the memory readings and the cache come before TensorFlow.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
__all__ = ["graph_options"]
