"""Nested settings as a flat dict."""

from collections.abc import Mapping
from typing import Any


def leaves(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Each value under its dotted key. Lists stay whole."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{name}.{key}": leaf for key, leaf in leaves(value).items()}
        else:
            flat[name] = value
    return flat
