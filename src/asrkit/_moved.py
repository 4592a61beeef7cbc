"""Released import paths of layers that now lie in a higher package, which cannot be imported from below."""

import importlib
from collections.abc import Callable
from typing import Any

import keras


class _Deferred:
    """Stands for a class in Keras's registry until its package is imported, so that .keras files load."""

    def __init__(self, name: str, home: str) -> None:
        self.__name__, self._home = name, home

    def resolve(self) -> Any:
        return getattr(importlib.import_module(self._home), self.__name__)

    def from_config(self, config: dict[str, Any]) -> Any:
        return self.resolve().from_config(config)


def moved_layers(package: str, **homes: str) -> Callable[[str], Any]:
    """A `__getattr__` for `package` that imports each named class from its home at first use."""
    deferred = {name: _Deferred(name, home) for name, home in homes.items()}
    for name, stand_in in deferred.items():
        keras.saving.get_custom_objects().setdefault(f"asrkit>{name}", stand_in)

    def find(name: str) -> Any:
        if name not in deferred:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return deferred[name].resolve()

    return find
