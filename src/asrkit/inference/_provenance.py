"""Plain data by which a model and a search are known again, whatever their paths."""

import dataclasses
import os
import secrets
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from asrkit._ledger import digest, file_digest
from asrkit.inference._search import Search


def weights_digest(weights: Mapping[str, Any]) -> str:
    """A name for these values. `model.named_weights()` and a stored model's `weights` give the same."""
    return digest({name: zlib.crc32(np.ascontiguousarray(x, np.float32).data) for name, x in weights.items()})


def search_facts(search: Search) -> dict[str, Any]:
    """The options that are not at their defaults."""
    facts = {
        field.name: value
        for field in dataclasses.fields(search)
        if (value := getattr(search, field.name)) != field.default
    }
    if isinstance(search.lm, str | os.PathLike):
        facts["lm"] = file_digest(search.lm) if os.path.isfile(search.lm) else os.fspath(search.lm)
    elif search.lm is not None:
        facts["lm"] = _unknown()
    if search.scorer is not None:
        facts["scorer"] = _unknown()
    return facts


def _unknown() -> str:
    """An object in memory cannot be compared with that of another run."""
    return secrets.token_hex(8)
