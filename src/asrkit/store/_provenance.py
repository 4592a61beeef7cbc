"""Where a model came from. A folder may be passed on, so the record names no path."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from asrkit.models import SpeechModel

Provenance = dict[str, Any]


def weights_digest(weights: Mapping[str, np.ndarray]) -> str:
    digest = 0
    for name in sorted(weights):
        digest = zlib.crc32(np.ascontiguousarray(weights[name]).data, digest)
    return f"{digest:08x}"


def without_paths(value: Any) -> Any:
    """Plain data, with each absolute path and each URL cut down to its last name."""
    if isinstance(value, Mapping):
        return {key: without_paths(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(without_paths, value))
    if isinstance(value, str) and len(value) > 1 and (os.path.isabs(value) or "://" in value):
        return PurePath(value.partition("?")[0]).name.rpartition("@")[2]  # A URL may hold a password.
    return value


def as_base(source: str | os.PathLike[str], provenance: Provenance | None) -> Provenance:
    """A model as the start of another: its name, and what it says of itself, but for its settings."""
    own = {key: value for key, value in (provenance or {}).items() if key != "config"}
    path = PurePath(os.path.abspath(os.path.expanduser(source)))
    name = f"{path.parent.name}/model" if path.name == "model" else path.name
    return {"name": name} | own


def remember(model: SpeechModel, provenance: Provenance | None) -> None:
    model.provenance_json = json.dumps(provenance)  # Keras would wrap a dict, and look for layers in it.


def recall(model: SpeechModel, weights: Mapping[str, np.ndarray]) -> Provenance | None:
    """What `model` was loaded with. If its weights have changed since, that only says where it started."""
    provenance = json.loads(getattr(model, "provenance_json", "null"))
    if provenance is None or provenance.get("weights") == weights_digest(weights):
        return provenance
    return {"base": {key: value for key, value in provenance.items() if key != "config"}}
