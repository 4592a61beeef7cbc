"""The table of parts, and one part as plain data.

A part's `type` is a name in the table, with its keyword arguments beside it, or "custom", with the `path` and
`options` of a user's class. Both kinds are built in the same way.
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
    ZipformerEncoder,
)
from asrkit.errors import ModelError
from asrkit.layers import Frontend, LogMel, Module
from asrkit.models._ctc import CTCHead
from asrkit.models._head import Head
from asrkit.models._las import LASDecoder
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
        "zipformer": ZipformerEncoder,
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


def part_type(name: str, cls: type) -> str | None:
    """What the table calls `cls`, if it is there."""
    return next((kind for kind, listed in PARTS.get(name, {}).items() if listed is cls), None)


def build_part(name: str, part: Mapping[str, Any], precision: str = "float32") -> keras.layers.Layer:
    """One layer of a spec, which has no weights yet."""
    cls, policy = part_class(name, part), _POLICIES[precision]
    if part["type"] != CUSTOM:
        options = {key: value for key, value in part.items() if key != "type"}
    else:
        options = part["options"]
        # Without `native`, even an Encoder is wrapped: its weights are stored by their positions.
        if name == "encoder" and not (part.get("native") and issubclass(cls, Encoder)):
            origin = json.dumps({"path": part["path"], "options": options})
            return CustomEncoder(layer=construct(cls, options, name, ModelError), origin=origin, dtype=policy)
    if not any(each.kind == each.VAR_KEYWORD for each in inspect.signature(cls).parameters.values()):
        raise ModelError(
            f"The {_role(name)} {import_path(cls)} must take **kwargs and pass them to its base class, "
            "which gets its name and precision that way."
        )
    return construct(cls, {**options, "name": name, "dtype": policy}, _role(name), ModelError)


def describe_part(name: str, part: Module) -> dict[str, Any]:
    """The inverse of `build_part`."""
    if kind := part_type(name, type(part)):
        return {"type": kind, **default_arguments(type(part)), **_arguments(part)}
    if not isinstance(part, CustomEncoder):
        return {"type": CUSTOM, "path": import_path(type(part)), "options": _arguments(part), "native": True}
    if part.origin:
        return {"type": CUSTOM, **json.loads(part.origin)}
    return {"type": CUSTOM, "path": import_path(type(part.layer)), "options": _arguments(part.layer)}


def default_arguments(cls: type) -> dict[str, Any]:
    """Those of its base classes too, which `get_config` leaves out."""
    parameters = constructor_parameters(cls).values()
    return _plain({each.name: each.default for each in parameters if each.default is not each.empty})


def _arguments(layer: keras.layers.Layer) -> dict[str, Any]:
    try:
        return _plain(layer.get_config())
    except (TypeError, NotImplementedError) as error:
        raise ModelError(
            f"A model folder cannot hold the arguments of {type(layer).__name__}. Give its constructor only "
            "numbers, text, lists and dicts, or write a get_config that returns those."
        ) from error


def _plain(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps({key: x for key, x in arguments.items() if key not in _NOT_SETTINGS}))


def _role(name: str) -> str:
    return name if name in _BASES else "head"
