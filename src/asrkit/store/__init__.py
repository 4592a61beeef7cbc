"""Model folders, and published checkpoints mapped onto asrkit's models."""

from asrkit.store._folder import (
    StoredModel,
    assign_weights,
    read_folder,
    save_model,
    weight_values,
    write_arrays,
    write_model_files,
)
from asrkit.store._loading import load_model, read_model
from asrkit.store._spec import Spec, build_model, describe_model

__all__ = ["load_model", "save_model"]
