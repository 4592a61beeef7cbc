"""A model as plain data, and back. A spec maps each part's name to its `type` and keyword arguments."""

import importlib
import inspect
import json
import os
import sys
from typing import Any

import keras

from asrkit.encoders import ConformerEncoder, CustomEncoder, DeepSpeechEncoder, RNNEncoder, TransformerEncoder
from asrkit.errors import AsrkitError, ModelError
from asrkit.layers import LogMel, SpecAugment
from asrkit.models import CTCHead, LASDecoder, SpeechModel, TransducerHead, TransformerDecoder
from asrkit.pretrained.wav2vec2 import Wav2Vec2Encoder, Wav2Vec2Frontend
from asrkit.pretrained.whisper import WhisperDecoder, WhisperEncoder, WhisperFrontend

Spec = dict[str, dict[str, Any]]

# These names are part of the model folder's format.
TYPES: dict[str, dict[str, type[keras.layers.Layer]]] = {
    "frontend": {"log_mel": LogMel, "whisper": WhisperFrontend, "wav2vec2": Wav2Vec2Frontend},
    "encoder": {
        "conformer": ConformerEncoder,
        "transformer": TransformerEncoder,
        "rnn": RNNEncoder,
        "deepspeech": DeepSpeechEncoder,
        "whisper": WhisperEncoder,
        "wav2vec2": Wav2Vec2Encoder,
    },
    "transducer": {"transducer": TransducerHead},
    "attention": {"las": LASDecoder, "transformer": TransformerDecoder, "whisper": WhisperDecoder},
    "ctc": {"ctc": CTCHead},
}
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
_NOT_SETTINGS = {"self", "name", "dtype", "trainable"}


def build_model(spec: Spec, *, precision: str = "float32", augment: SpecAugment | None = None) -> SpeechModel:
    """A model with fresh weights. A custom encoder's module is imported, so the caller must trust it."""
    try:
        parts = {name: _build_part(name, dict(part), _POLICIES[precision]) for name, part in spec.items()}
        return SpeechModel(augment=augment, **parts)
    except ValueError as error:
        if isinstance(error, AsrkitError):
            raise
        raise ModelError(f"The model cannot be built as set: {error}.") from error


def _build_part(name: str, settings: dict[str, Any], policy: str) -> keras.layers.Layer:
    kind = settings.pop("type")
    if kind == "custom":
        return _build_custom(settings, policy)
    if kind not in TYPES.get(name, {}):
        raise ModelError(f"This asrkit has no {name} of the type {kind!r}. Upgrade asrkit.")
    return TYPES[name][kind](**settings, dtype=policy)


def _build_custom(origin: dict[str, Any], policy: str) -> CustomEncoder:
    path, options = origin["path"], origin["options"]
    module, _, name = path.replace(":", ".").rpartition(".")
    if os.getcwd() not in sys.path:  # As under `python -m`, so that the `asrkit` command finds the same code.
        sys.path.append(os.getcwd())
    try:
        cls = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise ModelError(
            f"The encoder {path} cannot be imported: {error}. Install it, or add its folder to PYTHONPATH."
        ) from error
    if not (isinstance(cls, type) and issubclass(cls, keras.layers.Layer)):
        raise ModelError(f"The encoder {path} is not a subclass of keras.layers.Layer.")
    try:
        inspect.signature(cls).bind(**options)
    except TypeError as error:
        raise ModelError(f"The encoder {path} does not take the options {options}: {error}.") from error
    return CustomEncoder(layer=cls(**options), origin=json.dumps(origin), dtype=policy)


def describe_model(model: SpeechModel) -> Spec:
    """The spec that builds `model` again, with every default spelled out, so that defaults may change."""
    return {name: _describe_part(name, part) for name in TYPES if (part := getattr(model, name)) is not None}


def _describe_part(name: str, part: keras.layers.Layer) -> dict[str, Any]:
    if isinstance(part, CustomEncoder):
        if part.origin:
            return {"type": "custom", **json.loads(part.origin)}
        path = f"{type(part.layer).__module__}:{type(part.layer).__qualname__}"
        return {"type": "custom", "path": path, "options": _plain(part.layer.get_config())}
    kind = next((kind for kind, cls in TYPES[name].items() if type(part) is cls), None)
    if kind is None:
        raise ModelError(
            f"A model folder cannot hold the {name} {type(part).__name__}, which is not asrkit's own. "
            "Save the model as a .keras file instead."
        )
    return {"type": kind, **_plain(defaults(type(part)) | part.get_config())}


def defaults(cls: type) -> dict[str, Any]:
    """The default arguments of a constructor, and of those that it passes its other arguments on to."""
    found: dict[str, Any] = {}
    for base in reversed(cls.__mro__[: cls.__mro__.index(keras.layers.Layer)]):
        own = inspect.signature(vars(base).get("__init__", lambda: None)).parameters
        found |= {key: p.default for key, p in own.items() if p.default is not inspect.Parameter.empty}
    # An RNN encoder fixes `normalize` for the stack that it extends.
    return {key: value for key, value in found.items() if (cls, key) != (RNNEncoder, "normalize")}


def _plain(config: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps({key: value for key, value in config.items() if key not in _NOT_SETTINGS}))
