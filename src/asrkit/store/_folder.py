"""The model folder: model.json, weights.safetensors and the tokenizer's files."""

import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from asrkit import __version__
from asrkit._files import atomic_folder, write_json
from asrkit.errors import ModelError
from asrkit.models import SpeechModel
from asrkit.store._spec import Spec, describe_model
from asrkit.text import Tokenizer, load_tokenizer

FORMAT, VERSION = "asrkit-model", 1
SETTINGS, WEIGHTS = "model.json", "weights.safetensors"


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model that has been read but not built."""

    spec: Spec
    weights: Mapping[str, np.ndarray]
    tokenizer: Tokenizer
    longest_seconds: float | None = None


def save_model(model: SpeechModel, tokenizer: Tokenizer, folder: str | os.PathLike[str]) -> None:
    """Write a model folder, whole or not at all. It replaces an earlier model folder, and nothing else."""
    folder = Path(folder).absolute()
    if folder.exists() and not (folder / SETTINGS).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise ModelError(f"{folder} exists and is not a model folder. Choose a new or empty one.")
    try:
        with atomic_folder(folder) as partial:
            write_model_files(model, tokenizer, partial)
    except OSError as error:
        raise ModelError(f"The model cannot be written to {folder}: {error.strerror or error}.") from error


def write_model_files(model: SpeechModel, tokenizer: Tokenizer, folder: Path) -> None:
    settings = {"format": FORMAT, "version": VERSION, "asrkit": __version__, "model": describe_model(model)}
    write_json(folder / SETTINGS, settings | {"longest_seconds": model.longest_seconds})
    write_arrays(folder / WEIGHTS, weight_values(model))
    tokenizer.save(folder)


def read_folder(folder: Path) -> StoredModel:
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        if settings["version"] > VERSION:
            raise ModelError(
                f"{folder} has format version {settings['version']}, and this asrkit reads up to {VERSION}. "
                "Upgrade asrkit."
            )
        spec = {name: {"type": part["type"], **part} for name, part in settings["model"].items()}
        weights = safetensors.numpy.load_file(folder / WEIGHTS)
    except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise ModelError(
            f"The model in {folder} cannot be read ({type(error).__name__}: {error}). Copy the folder again."
        ) from error
    return StoredModel(spec, weights, load_tokenizer(folder), settings.get("longest_seconds"))


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    try:
        safetensors.numpy.save_file({name: np.asarray(x, order="C") for name, x in arrays.items()}, path)
    except safetensors.SafetensorError as error:  # It wraps a full disk, too.
        raise OSError(str(error)) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes the file private.


def weight_values(model: SpeechModel) -> dict[str, np.ndarray]:
    return {name: np.asarray(weight.numpy()) for name, weight in model.named_weights().items()}


def assign_weights(model: SpeechModel, values: Mapping[str, np.ndarray], source: object) -> None:
    """Set every weight of `model`. `values` must fit it exactly."""
    weights = model.named_weights()
    faults = [f"{name} is missing" for name in weights if name not in values]
    faults += [f"{name} is not one of the model's" for name in values if name not in weights]
    faults += [
        f"{name} has the shape {values[name].shape}, not {tuple(weight.shape)}"
        for name, weight in weights.items()
        if name in values and values[name].shape != tuple(weight.shape)
    ]
    if faults:
        more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ModelError(f"The weights in {source} do not fit the model: {'; '.join(faults[:3])}{more}.")
    for name, weight in weights.items():
        weight.assign(values[name])
