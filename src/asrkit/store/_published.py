"""The files of a published checkpoint, and moving its tensors to asrkit's names and layouts."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from asrkit.errors import ModelError
from asrkit.store._hub import fetch_files

CONFIG = "config.json"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"


class Checkpoint:
    """A folder as the transformers package saves one. With a `model_id`, missing weights are downloaded."""

    def __init__(self, folder: Path, model_id: str | None = None) -> None:
        self.folder, self.model_id, self.name = folder, model_id, model_id or str(folder)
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

    def tensors(self) -> "Tensors":
        names = sorted({*self.read(_INDEX)["weight_map"].values()}) if self.has(_INDEX) else [_WEIGHTS]
        if self.model_id and not all(map(self.has, names)):
            fetch_files(self.model_id, self.folder, names)
        arrays: dict[str, np.ndarray] = {}
        for name in names:
            if not self.has(name):
                raise ModelError(
                    f"{self.name} has no {name}. asrkit reads safetensors, and never pickled weights such as "
                    "pytorch_model.bin: copy the whole folder, or save the model again with transformers."
                )
            try:
                with safetensors.safe_open(self.folder / name, "numpy") as file:
                    arrays |= {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
            except (OSError, safetensors.SafetensorError) as error:
                raise self._unreadable(name, error) from error
        return Tensors(arrays, self.name)

    def _unreadable(self, name: str, error: Exception) -> ModelError:
        return ModelError(f"{self.folder / name} cannot be read ({error}). Copy or download it again.")


class Tensors:
    """PyTorch's tensors. Each method moves some of them, from `source`, to `target` among `weights`."""

    def __init__(self, arrays: dict[str, np.ndarray], origin: str) -> None:
        self._arrays, self._origin = arrays, origin
        self.weights: dict[str, np.ndarray] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def take(self, name: str) -> np.ndarray:
        if name not in self:
            raise ModelError(
                f"{self._origin} lacks the tensor {name}, which its {CONFIG} calls for. "
                "Copy or download the model again."
            )
        return self._arrays.pop(name).astype(np.float32, copy=False)

    def norm(self, target: str, source: str) -> None:
        self.weights[f"{target}/scale"] = self.take(f"{source}.weight")
        self.weights[f"{target}/bias"] = self.take(f"{source}.bias")

    def linear(self, target: str, source: str, *, bias: bool = True) -> None:
        """A dense layer or a convolution: both have their axes in the opposite order."""
        self.weights[f"{target}/kernel"] = self.take(f"{source}.weight").T
        if bias:
            self.weights[f"{target}/bias"] = self.take(f"{source}.bias")

    def projections(self, target: str, source: str, letters: str) -> None:
        """Some of an attention layer's `q`, `k` and `v` projections, side by side in one dense layer."""
        kernels = [self.take(f"{source}.{letter}_proj.weight").T for letter in letters]
        # A key's bias moves all of a query's scores alike, so a model may have none.
        biases = [
            np.zeros_like(kernel[0])
            if letter == "k" and f"{source}.k_proj.bias" not in self
            else self.take(f"{source}.{letter}_proj.bias")
            for letter, kernel in zip(letters, kernels, strict=True)
        ]
        self.weights[f"{target}/kernel"] = np.concatenate(kernels, 1)
        self.weights[f"{target}/bias"] = np.concatenate(biases)

    def finish(self, unused: Iterable[str] = ()) -> dict[str, np.ndarray]:
        """The weights. A tensor that is left over would mean a model that computes something else."""
        if left := sorted({*self._arrays} - {*unused}):
            raise ModelError(
                f"{self._origin} has {len(left)} tensor(s) that its {CONFIG} does not call for, such as "
                f"{left[0]}. Check that both files belong to the same model."
            )
        return self.weights
