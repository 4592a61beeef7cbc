"""What a user wrote, apart from all that has a default or is chosen."""

import copy
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

import pydantic

from asrkit.config import _fields
from asrkit.config._schema import Config
from asrkit.errors import ConfigError


@dataclasses.dataclass(frozen=True)
class Stated:
    """Plain values by dotted key. A list or a free map is one value, and `{}` turns a section on."""

    values: Mapping[str, Any]

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(by_key(config.model_dump(mode="json", exclude_unset=True)))

    def __contains__(self, key: str) -> bool:
        """Whether the user has settled `key`: itself, a key under it, or by turning its section off."""
        return any(
            own == key or own.startswith(f"{key}.") or (value is None and key.startswith(f"{own}."))
            for own, value in self.values.items()
        )


def by_key(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings, with each under its dotted key."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if prefix + name in _section_keys() and value:
            flat |= by_key(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def make_config(values: Mapping[str, Any], base: Mapping[str, Any] | None = None) -> Config:
    """The config of `values`, by dotted key, laid over the nested settings `base`."""
    tree = copy.deepcopy(dict(base or {}))
    # A section of another type keeps nothing of the old one, so types come first.
    for key, value in sorted(values.items(), key=lambda item: not item[0].endswith(".type")):
        *parents, name = key.split(".")
        section = tree
        for parent in parents:
            section[parent] = section.get(parent) or {}
            section = section[parent]
        if name == "type" and section.get(name) != value:
            section.clear()
        if key in _section_keys() and value == {}:
            value = section.get(name) or {}
        section[name] = copy.deepcopy(value)
    try:
        return Config.model_validate(tree)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key, cause = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{key or 'The settings'}: {cause}.") from None


def spelled_out(config: Config) -> Config:
    """`config`, with every setting counted as set."""
    return make_config({}, config.model_dump(mode="json"))


@functools.cache
def _section_keys() -> frozenset[str]:
    return frozenset(
        f"{key}.{name}".lstrip(".")
        for key, section in _fields.all_sections(Config)
        for name, field in section.model_fields.items()
        if _fields.sections(field.annotation)
    )
