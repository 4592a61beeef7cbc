"""The one door through which a config chooses a class, built in or a user's."""

from collections.abc import Mapping
from typing import Any, TypeVar

from asrkit._classes import construct, constructor_parameters, import_class
from asrkit.errors import ConfigError

T = TypeVar("T")


def choose(
    role: str,
    name: str,
    table: Mapping[str, type[T]],
    base: type[T],
    options: Mapping[str, Any],
    settings: Mapping[str, Any] | None = None,
) -> T:
    """An instance of the class that `table` has under `name`, or that `name` is the import path of.

    Its constructor gets `options`, and whichever of `settings` it has a parameter for.
    """
    cls = (
        table[name]
        if name in table
        else import_class(name, base, role, ConfigError, package="asrkit.training")
    )
    taken = {key: value for key, value in (settings or {}).items() if key in constructor_parameters(cls)}
    return construct(cls, {**taken, **options}, role, ConfigError)
