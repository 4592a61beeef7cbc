"""Classes by name: asrkit's own from a table, and a user's from its import path."""

import importlib
import inspect
import os
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from asrkit.errors import AsrkitError

T = TypeVar("T")


def import_class(
    path: str, base: type[T], role: str, error: type[AsrkitError], *, package: str | None = None
) -> type[T]:
    """The subclass of `base` that `package.module:Class` names. This runs the module, so trust it first.

    Args:
        package: Where users find `base`, if not in the package that defines it.
    """
    module, _, name = path.replace(":", ".").rpartition(".")
    if os.getcwd() not in sys.path:  # As under `python -m`, so that the `asrkit` command finds the same code.
        sys.path.append(os.getcwd())
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as cause:
        raise error(
            f"The {role} {path} cannot be imported: {cause}. Install it, or add its folder to PYTHONPATH."
        ) from cause
    if not (isinstance(found, type) and issubclass(found, base)):
        raise error(f"The {role} {path} is not a subclass of {package or _package(base)}.{base.__name__}.")
    return found


def import_path(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def construct(cls: type[T], options: Mapping[str, Any], role: str, error: type[AsrkitError]) -> T:
    """`cls(**options)`, with a plain message if it does not take them."""
    try:
        inspect.signature(cls).bind(**options)
    except TypeError as cause:
        raise error(
            f"The {role} {import_path(cls)} does not take the options {dict(options)}: {cause}."
        ) from cause
    return cls(**options)


def constructor_parameters(cls: type) -> dict[str, inspect.Parameter]:
    """The named arguments of a constructor, and of those that it passes its other arguments on to."""
    found: dict[str, inspect.Parameter] = {}
    for base in cls.__mro__:
        if "__init__" not in vars(base) or base.__module__.startswith(("keras.", "builtins")):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        found = {each.name: each for each in named} | found
        if not any(each.kind == each.VAR_KEYWORD for each in parameters):
            break
    return found


def _package(cls: type) -> str:
    return ".".join([part for part in cls.__module__.split(".") if part != "src"][:2])
