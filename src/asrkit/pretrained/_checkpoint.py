"""The files of a published checkpoint."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors

from asrkit.errors import ModelError
from asrkit.pretrained._arrays import LazyArrays

CONFIG = "config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


class PublishedCheckpoint:
    """A folder as the transformers package saves one.

    Args:
        name: What messages call it; by default the folder.
        fetch: Downloads the named files into the folder. It is called only if the weights are missing.
    """

    def __init__(
        self, folder: Path, name: str | None = None, fetch: Callable[[list[str]], None] | None = None
    ) -> None:
        self.folder, self.name, self._fetch = folder, name or str(folder), fetch
        self.config = self.read(CONFIG)

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise ModelError(f"{self.name} has no {name}. Save the model and its processor in one folder.")
        return self.folder / name

    def read(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self.path(name).read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise self._unreadable(name, error) from error

    def read_optional(self, name: str) -> dict[str, Any]:
        return self.read(name) if self.has(name) else {}

    def feature_settings(self) -> dict[str, Any]:
        """Version 5 of transformers keeps these among the processor's; before, they had their own file."""
        nested = self.read_optional("processor_config.json").get("feature_extractor")
        return nested or self.read_optional("preprocessor_config.json")

    def require(self, settings: Mapping[str, Any], **supported: Any) -> None:
        """Refuse a variant that asrkit has no layers for. What `settings` leave out has its usual value."""
        for key, value in supported.items():
            if settings.get(key, value) != value:
                raise ModelError(
                    f"{self.name} sets {key} to {settings[key]!r}, and asrkit supports only {value!r}. "
                    "Use another model."
                )

    def tensors(self) -> LazyArrays:
        names = sorted({*self.read(_INDEX)["weight_map"].values()}) if self.has(_INDEX) else [_WEIGHTS]
        if self._fetch and not all(map(self.has, names)):
            self._fetch(names)
        arrays = LazyArrays({})
        for name in names:
            if not self.has(name):
                fix = "copy the whole folder, or save the model again with transformers"
                if self._fetch:
                    fix = (
                        "if a pull request on the model's page adds safetensors, as many do, name it: "
                        f"{self.name.partition('@')[0]}@refs/pr/NUMBER"
                    )
                raise ModelError(
                    f"{self.name} has no {name}. asrkit reads safetensors, and never pickled weights such as "
                    f"pytorch_model.bin: {fix}."
                )
            try:
                arrays |= LazyArrays.open(self.folder / name)
            except (OSError, safetensors.SafetensorError) as error:
                raise self._unreadable(name, error) from error
        return arrays

    def _unreadable(self, name: str, error: Exception) -> ModelError:
        return ModelError(f"{self.folder / name} cannot be read ({error}). Copy or download it again.")
