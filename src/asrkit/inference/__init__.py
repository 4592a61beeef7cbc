"""A model or an export in, transcripts out."""

import lazy_loader

# The names in __init__.pyi load at first use: an export runs with no TensorFlow.
__getattr__, __dir__, _ = lazy_loader.attach_stub(__name__, __file__)
__all__ = ["LmTuning", "Recognizer", "Transcript", "evaluate", "load", "tune_lm"]
