"""Model folders, and published checkpoints mapped onto asrkit's models."""

from asrkit.store._folder import save_model
from asrkit.store._loading import load_model

__all__ = ["load_model", "save_model"]
