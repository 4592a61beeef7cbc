"""The trainer. TensorFlow is loaded when a run starts."""

from asrkit.training._run import Callback, Run, train

__all__ = ["Callback", "Run", "train"]
