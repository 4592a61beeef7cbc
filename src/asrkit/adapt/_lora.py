"""LoRA: low-rank additions to trained matrices (Hu et al. 2022)."""

from collections.abc import Callable, Collection, Mapping

import keras
import numpy as np
import tensorflow as tf

from asrkit.adapt._names import matching
from asrkit.config import LoRASettings
from asrkit.errors import ConfigError
from asrkit.layers import dense_kernels
from asrkit.models import SpeechModel

Adapters = dict[int, tuple[tf.Tensor, tf.Tensor]]


class LoRA:
    """Make it in the model's scope. With no settings, it adapts nothing.

    Args:
        trained: The weights that may be adapted, by name.
        never: Those that stay frozen for the whole run.

    Attributes:
        adapted: The matrices that have an addition.
        weights: The two thin matrices of each, as `NAME/lora_down` and `NAME/lora_up`.
    """

    def __init__(
        self,
        model: SpeechModel,
        settings: LoRASettings | None,
        trained: Mapping[str, keras.Variable],
        never: Collection[str],
    ) -> None:
        self.adapted: dict[str, keras.Variable] = {}
        self.weights: dict[str, keras.Variable] = {}
        if settings is None:
            return
        matrices = [name for name, weight in trained.items() if len(weight.shape) == 2]
        if not matrices:
            raise ConfigError("finetune.lora adapts the matrices of a trained model. Set init_from.")
        targets = matching("finetune.lora.targets", settings.targets, matrices)
        self.adapted = {name: trained[name] for name in matrices if name in targets and name not in never}
        self._scale = settings.alpha / settings.rank
        self._thin = {id(kernel) for part in model.parts.values() for kernel in dense_kernels(part)}
        for name, matrix in self.adapted.items():
            inputs, outputs = matrix.shape
            down = keras.initializers.LecunUniform()
            self.weights[f"{name}/lora_down"] = keras.Variable(down, (inputs, settings.rank), "float32")
            self.weights[f"{name}/lora_up"] = keras.Variable("zeros", (settings.rank, outputs), "float32")

    def owner(self, name: str) -> str:
        """The weight that `name` is, or adapts."""
        return name.rpartition("/")[0] if name in self.weights else name

    def runs_beside(self, name: str) -> bool:
        """Whether a matrix's layer takes the addition as two thin products, so that it needs no gradient."""
        return name in self.adapted and id(self.adapted[name]) in self._thin

    def in_training(
        self, values: Mapping[str, tf.Tensor], learned: Collection[str]
    ) -> tuple[dict[str, tf.Tensor], Adapters]:
        """What each weight stands for in an update, and by a kernel's `id`, the additions that stay apart."""
        standing = {name: value for name, value in values.items() if name not in self.weights}
        apart = {}
        for name, matrix in self.adapted.items():
            if f"{name}/lora_up" in learned:
                down, up = values[f"{name}/lora_down"], self._scale * values[f"{name}/lora_up"]
                if self.runs_beside(name):
                    apart[id(matrix)] = down, up
                else:
                    standing[name] += tf.matmul(down, up)
        return standing, apart

    def merged(self, read: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        """Each adapted matrix with its addition. `read` gives a weight's value by its name."""
        return {
            name: read(name) + np.float32(self._scale) * (read(f"{name}/lora_down") @ read(f"{name}/lora_up"))
            for name in self.adapted
        }
