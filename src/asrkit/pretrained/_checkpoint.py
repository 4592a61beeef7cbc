"""The files of a published checkpoint."""

import functools
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from asrkit._console import log
from asrkit.errors import ModelError
from asrkit.pretrained._adapter import ADAPTER_CONFIG, ADAPTER_WEIGHTS, check_adapter, merged, unmergeable
from asrkit.pretrained._arrays import LazyArrays

CONFIG = "config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


class PublishedCheckpoint:
    """A folder as the transformers package or PEFT saves one.

    Args:
        name: What messages call it; by default the folder.
        fetch: Downloads the named files into the folder. It is called only if the weights are missing.

    Attributes:
        base: For an adapter with no weights beside it, the checkpoint that has the files that it lacks.
        language: The one that was asked for, which matters if it has weights for each.
        revision: Its commit on the hub.
    """

    def __init__(
        self, folder: Path, name: str | None = None, fetch: Callable[[list[str]], None] | None = None
    ) -> None:
        self.folder, self.name, self._fetch = folder, name or str(folder), fetch
        self.base: PublishedCheckpoint | None = None
        self.language: str | None = None
        self.revision = folder.name if fetch else None

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return self.read(CONFIG)

    def base_name(self) -> str | None:
        """The model that an adapter belongs to, if that is not here."""
        if not self._holds(ADAPTER_CONFIG):
            return None
        settings = self.read(ADAPTER_CONFIG)
        check_adapter(settings, self.name)
        if self._holds(CONFIG) and all(map(self._holds, self._weight_files())):
            return None
        if not (name := settings.get("base_model_name_or_path")):
            raise ModelError(
                f"{self.name} holds an adapter that names no base model. Copy that model's files beside it."
            )
        return f"{name}@{settings['revision']}" if settings.get("revision") else str(name)

    def _holds(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def has(self, name: str) -> bool:
        return self._holds(name) or (self.base is not None and self.base.has(name))

    def path(self, name: str) -> Path:
        if not self.has(name):
            raise ModelError(f"{self.name} has no {name}. Save the model and its processor in one folder.")
        return self.base.path(name) if self.base and not self._holds(name) else self.folder / name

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

    def tensors(self, *, tied: Mapping[str, str] | None = None) -> LazyArrays:
        """The weights, with an adapter merged in.

        Args:
            tied: From each tensor that asrkit has no weight for, to the one that it must be a copy of.
        """
        self.require(self.config, transformers_weights=None)
        owner = self.base or self
        arrays = LazyArrays({})
        for name in owner._weight_files():
            arrays |= owner._open(name)
        pairs = {copy: original for copy, original in (tied or {}).items() if original in arrays}
        if has_adapter := self._holds(ADAPTER_CONFIG):
            copies = {copy: functools.partial(arrays.__getitem__, name) for copy, name in pairs.items()}
            arrays = self._with_adapter(LazyArrays(copies) | arrays)
        for copy, original in pairs.items():
            if copy in arrays and not _are_equal(arrays[copy], arrays[original]):
                cause = f"{copy} differs from {original}, and asrkit has one table for both"
                if has_adapter:
                    raise ModelError(
                        f"The adapter in {self.name} cannot be merged: with it, {cause}. Use an adapter "
                        "that leaves both alone, or changes both alike."
                    )
                raise ModelError(f"In {self.name}, {cause}. Use a model in which they are tied.")
        return arrays

    def other_tensors(self, name: str) -> LazyArrays:
        """Those of a file beside the main weights."""
        if self._fetch and not self._holds(name):
            self._fetch([name])
        return self._open(name)

    def _weight_files(self) -> list[str]:
        """One file comes before shards, as in transformers: an index may be left from an earlier save."""
        names = [_WEIGHTS]
        if not self._holds(_WEIGHTS) and self._holds(_INDEX):
            names = sorted({*self.read(_INDEX)["weight_map"].values()})
        if self._fetch and not all(map(self._holds, names)):
            self._fetch([_WEIGHTS, *names])
        return [_WEIGHTS] if self._holds(_WEIGHTS) else names

    def _with_adapter(self, arrays: LazyArrays) -> LazyArrays:
        if self._fetch and not self._holds(ADAPTER_WEIGHTS):
            self._fetch([ADAPTER_WEIGHTS])
        if not self._holds(ADAPTER_WEIGHTS):
            raise unmergeable(self.name, f"there is no {ADAPTER_WEIGHTS}, and asrkit reads no pickles")
        log.info(
            "Merging the adapter in %s into %s.", self.name, self.base.name if self.base else "its weights"
        )
        return merged(arrays, self._open(ADAPTER_WEIGHTS), self.read(ADAPTER_CONFIG), self.name)

    def _open(self, name: str) -> LazyArrays:
        if not self._holds(name):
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
            return LazyArrays.open(self.folder / name)
        except (OSError, safetensors.SafetensorError) as error:
            raise self._unreadable(name, error) from error

    def _unreadable(self, name: str, error: Exception) -> ModelError:
        return ModelError(f"{self.path(name)} cannot be read ({error}). Copy or download it again.")


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first.astype(np.float32, copy=False), second.astype(np.float32, copy=False)
    return first.shape == second.shape and np.allclose(first, second, atol=1e-6)
