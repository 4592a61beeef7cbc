"""Which weights learn, and from when."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import keras
import numpy as np

from asrkit.adapt._interpolation import Interpolation
from asrkit.adapt._lora import LoRA
from asrkit.adapt._names import matching, token_axes
from asrkit.adapt._rates import lr_multipliers
from asrkit.config import FinetuneSettings
from asrkit.errors import ConfigError
from asrkit.models import Objective, SpeechModel
from asrkit.optim import Stack, UpdateRule


class Parameters:
    """The weights of a model and its objective, as the trainer sees them. Make it in the model's scope.

    Args:
        loaded: The weights that came from `init_from`. With LoRA, only the others learn directly.
        start: The weights of `init_from`, if the settings interpolate.

    Attributes:
        everything: The model's weights, the objective's and LoRA's, by name.
        stacks: Those that learn. Those that wait to thaw come last.
    """

    def __init__(
        self,
        model: SpeechModel,
        objective: Objective,
        rule: UpdateRule,
        settings: FinetuneSettings,
        loaded: Collection[str] = (),
        start: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        self.model, self.objective, self.rule = model, objective, rule
        self._thaw_step = settings.freeze_steps or 0
        self._shipped = model.named_weights()
        own = {f"objective/{name}": weight for name, weight in objective.named_weights().items()}
        self._learnable = {name: each for name, each in (self._shipped | own).items() if each.trainable}
        frozen = matching("finetune.freeze", settings.freeze, self._learnable)
        never = set() if settings.freeze_steps else frozen

        trained = {name: weight for name, weight in self._learnable.items() if name in loaded}
        self.lora = LoRA(model, settings.lora, trained, never)
        self.everything = self._shipped | own | self.lora.weights
        direct = [
            name for name in self._learnable if name not in never and not (settings.lora and name in trained)
        ]
        self.stacks = self._stack([*direct, *self.lora.weights], frozen, settings)
        if not self.active(self.is_thawed(0)):
            raise ConfigError("finetune.freeze leaves no weight to train. Remove a pattern.")

        moving = self.learning_names(True) & trained.keys()
        start_values = {name: start[name] for name in moving} if start else {}
        self._interpolation = Interpolation(start_values, settings.interpolation_multipliers, self._learnable)

    def _stack(self, names: list[str], frozen: set[str], settings: FinetuneSettings) -> list[Stack]:
        multipliers, by_token = lr_multipliers(settings, self._learnable), token_axes(self.model)
        alike = defaultdict(list)
        for name in names:
            shape = tuple(self.everything[name].shape)
            is_hidden = name in self._shipped and name not in by_token and _maps_features(name, shape)
            rule = (self.rule.matrix_rule if is_hidden else None) or self.rule
            alike[self.lora.owner(name) in frozen, shape, rule].append(name)
        stacks = [
            Stack(tuple(own), shape, tuple(multipliers[self.lora.owner(name)] for name in own), waits, rule)
            for (waits, shape, rule), own in alike.items()
        ]
        return sorted(stacks, key=lambda stack: stack.waits)

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            self.everything[name].assign(value)

    def is_thawed(self, step: int) -> bool:
        return step >= self._thaw_step

    def active(self, thawed: bool) -> list[Stack]:
        return [stack for stack in self.stacks if thawed or not stack.waits]

    def stepped_names(self, thawed: bool) -> list[str]:
        """The weights that the optimizer steps, in the order of their stacks."""
        return [name for stack in self.active(thawed) for name in stack.names]

    def learning_names(self, thawed: bool) -> set[str]:
        """The weights that change, directly or through an adapter."""
        return set(map(self.lora.owner, self.stepped_names(thawed)))

    def not_learnable(self) -> dict[str, keras.Variable]:
        """Statistics, counters and tables."""
        learnable = self._learnable | self.lora.weights
        return {name: weight for name, weight in self.everything.items() if name not in learnable}

    def frozen_names(self) -> list[str]:
        """The model's weights that could learn, but never do in this run."""
        learning = self.learning_names(True)
        return [name for name in self._learnable if name in self._shipped and name not in learning]

    def mark_trainable(self, thawed: bool) -> None:
        """Blocks read these flags when traced, and leave frozen weights out of their backward pass."""
        learning = self.learning_names(thawed)
        for name, weight in self._learnable.items():
            weight.trainable = name in learning and not self.lora.runs_beside(name)

    def unmark_trainable(self) -> None:
        """Give the flags back as they were."""
        for weight in self._learnable.values():
            weight.trainable = True

    def finished(self, values: Mapping[str, np.ndarray], start_share: float) -> dict[str, np.ndarray]:
        """The model's weights that change when `values` stand in, and LoRA and the start are mixed in."""
        known = dict(values)

        def read(name: str) -> np.ndarray:
            return known[name] if name in known else self.everything[name].numpy()

        known |= self.lora.merged(read)
        known |= self._interpolation(read, start_share)
        return {name: value for name, value in known.items() if name in self._shipped}

    def unshipped(self) -> dict[str, keras.Variable]:
        """The weights that checkpoints hold beside the model's: the objective's, and the adapters."""
        unsaved = tuple(f"objective/{prefix}" for prefix in self.objective.unsaved)
        return {
            name: weight
            for name, weight in self.everything.items()
            if name not in self._shipped and not name.startswith(unsaved)
        }


def _maps_features(name: str, shape: tuple[int, ...]) -> bool:
    """Whether a weight is a matrix from features to features, as depthwise taps are not."""
    return name.endswith("kernel") and "depthwise" not in name and shape[-1] > 1
