"""A model as plain data, and back. A spec maps each part's name to its `type` and keyword arguments.

The type is a name in `PARTS`, or "custom" with the `path` and `options` of a user's class.
"""

import inspect
import json
from collections.abc import Mapping
from typing import Any

import keras

from asrkit._classes import construct, constructor_parameters, import_class, import_path
from asrkit.encoders import (
    ConformerEncoder,
    CustomEncoder,
    DeepSpeechEncoder,
    Encoder,
    FastConformerEncoder,
    RNNEncoder,
    TransformerEncoder,
)
from asrkit.errors import AsrkitError, ModelError
from asrkit.layers import Frontend, LogMel, Module, SpecAugment
from asrkit.models._ctc import CTCHead
from asrkit.models._head import Head
from asrkit.models._las import LASDecoder
from asrkit.models._model import SpeechModel
from asrkit.models._tdt import TDTHead
from asrkit.models._transducer import TransducerHead
from asrkit.models._transformer import TransformerDecoder

Spec = dict[str, dict[str, Any]]

# These names are part of the model folder's format. Each pretrained family adds its own.
PARTS: dict[str, dict[str, type[Module]]] = {
    "frontend": {"log_mel": LogMel},
    "encoder": {
        "conformer": ConformerEncoder,
        "fastconformer": FastConformerEncoder,
        "transformer": TransformerEncoder,
        "rnn": RNNEncoder,
        "deepspeech": DeepSpeechEncoder,
    },
    "transducer": {"transducer": TransducerHead, "tdt": TDTHead},
    "attention": {"las": LASDecoder, "transformer": TransformerDecoder},
    "ctc": {"ctc": CTCHead},
}
CUSTOM = "custom"
_BASES = {"frontend": Frontend, "encoder": keras.layers.Layer}
_POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}
_NOT_SETTINGS = {"name", "dtype", "trainable"}


def head_names(spec: Spec) -> list[str]:
    return [name for name in spec if name not in _BASES]


def part_class(name: str, part: Mapping[str, Any]) -> type[keras.layers.Layer]:
    """The class of one entry of a spec. A custom one's module is imported, so the caller must trust it."""
    if part["type"] == CUSTOM:
        return import_class(part["path"], _BASES.get(name, Head), _role(name), ModelError)
    if part["type"] not in PARTS.get(name, {}):
        raise ModelError(f"This asrkit has no {name} of the type {part['type']!r}. Upgrade asrkit.")
    return PARTS[name][part["type"]]


def build_model(spec: Spec, *, precision: str = "float32", augment: SpecAugment | None = None) -> SpeechModel:
    """A model with fresh weights. Custom parts are imported, so the caller must trust them."""
    try:
        parts = {name: build_part(name, part, precision) for name, part in spec.items()}
        own_heads = {name: parts.pop(name) for name in spec if name not in PARTS}
        return SpeechModel(augment=augment, heads=own_heads, **parts)
    except ValueError as error:
        if isinstance(error, AsrkitError):
            raise
        raise ModelError(f"The model cannot be built as set: {error}.") from error


def _role(name: str) -> str:
    return name if name in _BASES else "head"


def build_part(name: str, part: Mapping[str, Any], precision: str = "float32") -> keras.layers.Layer:
    """One layer of a spec, which has no weights yet."""
    cls, policy = part_class(name, part), _POLICIES[precision]
    if part["type"] != CUSTOM:
        return cls(**{key: value for key, value in part.items() if key != "type"}, dtype=policy)
    # Without `native`, even an Encoder is wrapped: its weights are then stored by their positions.
    if name == "encoder" and not (part.get("native") and issubclass(cls, Encoder)):
        origin = json.dumps({"path": part["path"], "options": part["options"]})
        return CustomEncoder(
            layer=construct(cls, part["options"], name, ModelError), origin=origin, dtype=policy
        )
    passes_on = any(each.kind == each.VAR_KEYWORD for each in inspect.signature(cls).parameters.values())
    if not passes_on:
        raise ModelError(
            f"The {_role(name)} {part['path']} must take **kwargs and pass them to its base class, "
            "which gets its name and precision that way."
        )
    return construct(cls, {**part["options"], "name": name, "dtype": policy}, _role(name), ModelError)


def describe_model(model: SpeechModel) -> Spec:
    """The spec that builds `model` again, with every default spelled out, so that defaults may change."""
    return {name: _describe_part(name, part) for name, part in model.parts.items()}


def with_defaults(spec: Spec) -> Spec:
    """A stored spec, with the arguments that built-in parts have gained since it was written."""
    completed = {}
    for name, part in spec.items():
        cls = PARTS.get(name, {}).get(part["type"])
        defaults = _defaults(cls) if cls else {}
        completed[name] = part | {k: x for k, x in defaults.items() if k not in {*part, *_NOT_SETTINGS}}
    return completed


def _describe_part(name: str, part: Module) -> dict[str, Any]:
    if isinstance(part, CustomEncoder):
        if part.origin:
            return {"type": CUSTOM, **json.loads(part.origin)}
        return {"type": CUSTOM, "path": import_path(type(part.layer)), "options": _settings(part.layer)}
    for kind, cls in PARTS.get(name, {}).items():
        if type(part) is cls:
            return {"type": kind, **_settings(part, _defaults(cls))}
    return {"type": CUSTOM, "path": import_path(type(part)), "options": _settings(part), "native": True}


def _defaults(cls: type) -> dict[str, Any]:
    found = {key: p.default for key, p in constructor_parameters(cls).items() if p.default is not p.empty}
    # An RNN encoder fixes `normalize` for the stack that it extends.
    return {key: value for key, value in found.items() if (cls, key) != (RNNEncoder, "normalize")}


def _settings(layer: keras.layers.Layer, defaults: Mapping[str, Any] | None = None) -> dict[str, Any]:
    try:
        config = {**(defaults or {}), **layer.get_config()}
        return json.loads(json.dumps({key: x for key, x in config.items() if key not in _NOT_SETTINGS}))
    except (TypeError, NotImplementedError) as error:
        raise ModelError(
            f"A model folder cannot hold the arguments of {type(layer).__name__}. Give its constructor only "
            "numbers, text, lists and dicts, or write a get_config that returns those."
        ) from error
