"""Model folders and the hub."""

from asrkit.store._average import average_models
from asrkit.store._folder import (
    FROZEN,
    as_stored,
    assign_weights,
    family_of,
    read_folder,
    save_model,
    save_stored,
    shared_value,
    weight_values,
    write_arrays,
    write_model_files,
)
from asrkit.store._loading import build_stored, load_model, model_folder, read_model
from asrkit.store._provenance import as_base, weights_digest, without_paths

__all__ = ["average_models", "load_model", "save_model"]
