"""The model folder: model.json, weights.safetensors and the tokenizer's files."""

import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import keras
import numpy as np
import safetensors
import safetensors.numpy
import tensorflow as tf

from asrkit import __version__
from asrkit._files import atomic_folder, check_version, write_json
from asrkit.errors import ModelError
from asrkit.models import SpeechModel, describe_model, with_defaults
from asrkit.pretrained import FAMILIES, LazyArrays, StoredModel
from asrkit.shards import file_checksum
from asrkit.store._migration import migrate
from asrkit.store._provenance import recall
from asrkit.text import Tokenizer, load_tokenizer

# Version 2 keeps some weights in FROZEN. A folder with no such file is still written as version 1.
FORMAT, VERSION = "asrkit-model", 2
SETTINGS, WEIGHTS, FROZEN = "model.json", "weights.safetensors", "frozen.safetensors"


def save_model(model: SpeechModel, tokenizer: Tokenizer, folder: str | os.PathLike[str]) -> None:
    """Write a model folder, whole or not at all. It replaces an earlier model's files, and no others."""
    weights = {name: shared_value(weight) for name, weight in model.named_weights().items()}
    save_stored(as_stored(model, weights, tokenizer), folder)


def as_stored(model: SpeechModel, weights: Mapping[str, np.ndarray], tokenizer: Tokenizer) -> StoredModel:
    """The inverse of `build_stored`, with these values for the weights."""
    facts = model.longest_seconds, family_of(model), recall(model, weights)
    return StoredModel(describe_model(model), weights, tokenizer, *facts)


def family_of(model: SpeechModel) -> str | None:
    """`StoredModel.family`. The encoder holds it, and so takes it along into another model."""
    return getattr(model.encoder, "family", None)


def save_stored(stored: StoredModel, folder: str | os.PathLike[str]) -> None:
    folder = Path(folder).absolute()
    if folder.exists() and not (folder / SETTINGS).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise ModelError(f"{folder} exists and is not a model folder. Choose a new or empty one.")
    try:
        with atomic_folder(folder, keep_others=True) as partial:
            write_model_files(stored, partial)
    except OSError as error:
        raise ModelError(f"The model cannot be written to {folder}: {error.strerror or error}.") from error


def write_model_files(stored: StoredModel, folder: Path) -> None:
    """If `folder` already holds FROZEN, the weights in that file complete those of `stored`."""
    write_arrays(folder / WEIGHTS, stored.weights)
    stored.tokenizer.save(folder)
    version = 2 if (folder / FROZEN).exists() else 1
    settings = {"format": FORMAT, "version": version, "asrkit": __version__, "model": stored.spec}
    settings |= {"family": stored.family, "longest_seconds": stored.longest_seconds}
    settings["provenance"] = stored.provenance
    write_json(folder / SETTINGS, settings | {"checksums": _checksums(folder, version, stored.tokenizer)})


def _weight_files(version: int) -> list[str]:
    return [WEIGHTS] if version == 1 else [WEIGHTS, FROZEN]


def _checksums(folder: Path, version: int, tokenizer: Tokenizer) -> dict[str, object]:
    """Of the weights and the tokens. The settings and the normaliser are the user's to edit."""
    tokens = hashlib.sha256(json.dumps(list(tokenizer.pieces)).encode()).hexdigest()[:16]
    return {"tokens": tokens, **{name: file_checksum(folder / name) for name in _weight_files(version)}}


def read_folder(folder: Path) -> StoredModel:
    try:
        settings = json.loads((folder / SETTINGS).read_bytes())
        check_version(folder, settings["version"], VERSION, ModelError)
        settings = migrate(settings)
        if settings["family"] not in (None, *FAMILIES):
            raise ValueError(
                f"its family is {settings['family']!r}, not null or one of {', '.join(FAMILIES)}"
            )
        spec = with_defaults(settings["model"])
        weights = LazyArrays({})
        for name in _weight_files(settings["version"]):
            weights |= LazyArrays.open(folder / name)
        expected = dict(settings["checksums"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise ModelError(
            f"The model in {folder} cannot be read ({type(error).__name__}: {error}). Copy the folder again."
        ) from error
    tokenizer = load_tokenizer(folder)
    found = _checksums(folder, settings["version"], tokenizer) if expected else {}
    for name in reversed(found):
        if expected.get(name) != found[name]:
            subject = "the tokenizer" if name == "tokens" else name
            raise ModelError(
                f"In {folder}, {subject} is not the one that was saved: it fails its checksum. Copy the "
                f'folder again or, if you changed it on purpose, delete "checksums" from {SETTINGS}.'
            )
    facts = settings["longest_seconds"], settings["family"], settings["provenance"]
    return StoredModel(spec, weights, tokenizer, *facts)


def checked_values(weights: Mapping[str, np.ndarray], source: object) -> LazyArrays:
    """Refuse weights that no training gives, with or without a checksum. Each is checked as it is read."""

    def read(name: str) -> np.ndarray:
        value = weights[name]
        if not np.isfinite(value).all():
            raise ModelError(
                f"In {source}, {name} holds NaN or infinity. Copy the model again, or use another."
            )
        return value

    encoder = [name for name in weights if name.startswith("encoder/")]
    if encoder and not any(read(name).any() for name in encoder):
        raise ModelError(f"In {source}, every weight of the encoder is zero. Copy the model again.")
    return LazyArrays({name: functools.partial(read, name) for name in weights})


def write_arrays(
    path: Path, arrays: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None
) -> None:
    try:
        contiguous = {name: np.asarray(x, order="C") for name, x in arrays.items()}
        safetensors.numpy.save_file(contiguous, path, metadata)
    except safetensors.SafetensorError as error:  # It wraps a full disk, too.
        raise OSError(str(error)) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # safetensors makes the file private.


def shared_value(weight: keras.Variable) -> np.ndarray:
    """A weight as it is now, read-only. On a CPU, it takes no memory of its own until the weight changes."""
    return np.asarray(tf.convert_to_tensor(weight.value))


def weight_values(model: SpeechModel) -> dict[str, np.ndarray]:
    return {name: np.asarray(weight.numpy()) for name, weight in model.named_weights().items()}


def assign_weights(model: SpeechModel, values: Mapping[str, np.ndarray], source: object) -> None:
    """Set every weight of `model`, reading one at a time. `values` must fit it exactly."""
    weights = model.named_weights()
    faults = [f"{name} is missing" for name in weights if name not in values]
    faults += [f"{name} is not one of the model's" for name in values if name not in weights]
    for name in filter(values.__contains__, weights):
        value, shape = values[name], tuple(weights[name].shape)
        if value.shape != shape:
            faults.append(f"{name} has the shape {value.shape}, not {shape}")
        elif not faults:
            weights[name].assign(value)
    if faults:
        more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise ModelError(f"The weights in {source} do not fit the model: {'; '.join(faults[:3])}{more}.")
