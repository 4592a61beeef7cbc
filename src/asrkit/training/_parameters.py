"""Which weights learn, how fast, and LoRA's low-rank additions to the others."""

import dataclasses
import difflib
import fnmatch
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from asrkit.config import FinetuneSettings, LoRASettings
from asrkit.errors import ConfigError
from asrkit.models import SpeechModel


@dataclasses.dataclass(frozen=True)
class Group:
    """Weights that the optimizer treats alike, as one flat vector."""

    weights: dict[str, keras.Variable]
    lr_multiplier: float
    decays: bool
    waits: bool  # Frozen for the first `finetune.freeze_steps` updates.
    matrix: tuple[int, int] | None  # The shape that they share, if Muon is to orthogonalise their steps.

    @property
    def sizes(self) -> list[int]:
        return [math.prod(weight.shape) for weight in self.weights.values()]


def matching(key: str, pattern: str, names: Collection[str]) -> list[str]:
    """The names that `pattern` matches, itself or as a part that holds them. None is an error."""
    part = pattern.rstrip("/")
    found = [
        name for name in names if fnmatch.fnmatchcase(name, part) or fnmatch.fnmatchcase(name, f"{part}/*")
    ]
    if not found:
        parts = sorted({"/".join(name.split("/")[:depth]) for name in names for depth in (1, 2)})
        nearest = difflib.get_close_matches(pattern, parts, n=3) or sorted({p.split("/")[0] for p in parts})
        raise ConfigError(f"{key}: {pattern!r} matches no weight. Did you mean {' or '.join(nearest)}?")
    return found


def token_axes(model: SpeechModel) -> dict[str, int]:
    """The weights that have an entry for each token, and the axis that counts the tokens."""
    heads = model.heads.items()
    return {f"{name}/{path}": axis for name, head in heads for path, axis in head.vocabulary_axes().items()}


def _hidden_matrices(model: SpeechModel) -> dict[str, tuple[int, int]]:
    """The `[inputs, outputs]` of each kernel that maps features to features: no tokens, no depthwise taps."""
    by_token = token_axes(model)
    return {
        name: (math.prod(weight.shape[:-1]), weight.shape[-1])
        for name, weight in model.named_weights().items()
        if name.endswith("kernel")
        and name not in by_token
        and "depthwise" not in name
        and weight.shape[-1] > 1
    }


class Parameters:
    """A model's weights as the trainer sees them. Make it in the strategy's scope.

    Args:
        loaded: The weights that came from `init_from`. With LoRA, only the others learn directly.
        muon: Group the hidden matrices by shape.
    """

    def __init__(
        self,
        model: SpeechModel,
        settings: FinetuneSettings,
        loaded: Collection[str] = (),
        *,
        muon: bool = False,
    ) -> None:
        self._model_weights = model.named_weights()
        learnable = {name: weight for name, weight in self._model_weights.items() if weight.trainable}
        frozen = self._matches("finetune.freeze", settings.freeze, learnable)
        self.adapters: dict[str, keras.Variable] = {}
        self._adapted: list[str] = []
        if settings.lora:
            self._add_adapters(
                settings.lora, {n: w for n, w in learnable.items() if n in loaded}, frozen, settings
            )
        direct = {name: w for name, w in learnable.items() if not (settings.lora and name in loaded)}

        multipliers: dict[str, float] = {}
        for pattern, factor in settings.lr_multipliers.items():
            multipliers |= dict.fromkeys(matching("finetune.lr_multipliers", pattern, learnable), factor)
        hidden = _hidden_matrices(model) if muon else {}
        grouped: dict[tuple[bool, float, bool, tuple[int, int] | None], dict[str, keras.Variable]] = {}
        for name, weight in (direct | self.adapters).items():
            owner = self._owner(name)
            if owner not in frozen or settings.freeze_steps:
                key = owner in frozen, multipliers.get(owner, 1.0), len(weight.shape) > 1, hidden.get(name)
                grouped.setdefault(key, {})[name] = weight
        self.groups = [
            Group(grouped[key], key[1], key[2], key[0], key[3])
            for key in sorted(grouped, key=lambda key: key[0])
        ]
        self._thaw_step = settings.freeze_steps or 0
        self._learnable = learnable
        if not self.active(self.is_thawed(0)):
            raise ConfigError("finetune.freeze leaves no weight to train. Remove a pattern.")

    @staticmethod
    def _matches(key: str, patterns: Iterable[str], names: Collection[str]) -> set[str]:
        return {name for pattern in patterns for name in matching(key, pattern, names)}

    def _add_adapters(
        self, lora: LoRASettings, loaded: Mapping[str, Any], frozen: set[str], settings: FinetuneSettings
    ) -> None:
        matrices = [name for name, weight in loaded.items() if len(weight.shape) == 2]
        if not matrices:
            raise ConfigError("finetune.lora adapts the matrices of a trained model. Set init_from.")
        targets = self._matches("finetune.lora.targets", lora.targets, matrices)
        self._adapted = [n for n in matrices if n in targets and (settings.freeze_steps or n not in frozen)]
        self._lora_scale = lora.alpha / lora.rank
        for name in self._adapted:
            inputs, outputs = loaded[name].shape
            down = keras.initializers.LecunUniform()
            self.adapters[f"{name}/lora_down"] = keras.Variable(down, (inputs, lora.rank), "float32")
            self.adapters[f"{name}/lora_up"] = keras.Variable("zeros", (lora.rank, outputs), "float32")

    def _owner(self, name: str) -> str:
        """The model's weight that `name` is, or adapts."""
        return name.rpartition("/")[0] if name in self.adapters else name

    def is_thawed(self, step: int) -> bool:
        return step >= self._thaw_step

    def active(self, thawed: bool) -> list[Group]:
        return [group for group in self.groups if thawed or not group.waits]

    def learning_names(self, thawed: bool) -> set[str]:
        """The model's weights that change, directly or through an adapter."""
        return {self._owner(name) for group in self.active(thawed) for name in group.weights}

    def mark_trainable(self, thawed: bool) -> None:
        """Blocks read these flags when traced, and leave frozen weights out of their backward pass."""
        learning = self.learning_names(thawed)
        for name, weight in self._learnable.items():
            weight.trainable = name in learning

    def effective(self, learned: Mapping[str, tf.Tensor]) -> list[tuple[keras.Variable, tf.Tensor]]:
        """The model's weights and the values that they stand for, given the values of what learns."""
        values = {name: value for name, value in learned.items() if name not in self.adapters}
        for name in self._adapted:
            if f"{name}/lora_up" in learned:
                addition = tf.matmul(learned[f"{name}/lora_down"], learned[f"{name}/lora_up"])
                values[name] = self._model_weights[name].value + self._lora_scale * addition
        return [(self._model_weights[name], value) for name, value in values.items()]

    def unmerged(self) -> dict[str, keras.Variable]:
        """What a checkpoint needs beside the merged model: the adapters, and the matrices under them."""
        return self.adapters | {name: self._model_weights[name] for name in self._adapted}
