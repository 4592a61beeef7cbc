"""The trainer. TensorFlow is loaded when a run starts."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
__all__ = ["Callback", "Clipping", "Objective", "Run", "Schedule", "UpdateRule", "train"]
