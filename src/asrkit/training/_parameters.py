"""Which weights learn, how fast, and LoRA's low-rank additions to the others."""

import dataclasses
import difflib
import fnmatch
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

from asrkit.config import FinetuneSettings, LoRASettings
from asrkit.errors import ConfigError
from asrkit.layers import dense_kernels
from asrkit.models import Objective, SpeechModel
from asrkit.training._update_rules import UpdateRule


@dataclasses.dataclass(frozen=True)
class Group:
    """Weights that the optimizer treats alike, as one flat vector."""

    weights: dict[str, keras.Variable]
    lr_multiplier: float
    decays: bool
    waits: bool  # Frozen for the first `finetune.freeze_steps` updates.
    rule: UpdateRule

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        return [tuple(weight.shape) for weight in self.weights.values()]

    @property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]


class _Treatment(NamedTuple):
    """What the weights of a group have in common."""

    waits: bool
    lr_multiplier: float
    decays: bool
    matrix: tuple[int, int] | None  # Their shape, if they are hidden matrices with a rule of their own.


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    # Most weights are vectors already, and each op takes a millisecond to trace.
    return tf.concat([x if x.shape.rank == 1 else tf.reshape(x, [-1]) for x in tensors], 0)


def unflatten(vector: tf.Tensor, shapes: Sequence[tuple[int, ...]]) -> list[tf.Tensor]:
    pieces = zip(tf.split(vector, [math.prod(shape) for shape in shapes]), shapes, strict=True)
    return [piece if len(shape) == 1 else tf.reshape(piece, shape) for piece, shape in pieces]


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
    """The weights of a model and its objective, as the trainer sees them. Make it in the model's scope.

    Args:
        loaded: The weights that came from `init_from`. With LoRA, only the others learn directly.

    Attributes:
        everything: The model's weights, the objective's and LoRA's, by name.
        adapted: The matrices that have a low-rank addition.
        start_values: What `interpolated` moves towards. The caller fills it.
        copies: How many of this worker's devices hold the weights.
    """

    def __init__(
        self,
        model: SpeechModel,
        objective: Objective,
        rule: UpdateRule,
        settings: FinetuneSettings,
        loaded: Collection[str] = (),
    ) -> None:
        self.model, self.objective, self._thaw_step = model, objective, settings.freeze_steps or 0
        self._shipped = model.named_weights()
        own = {f"objective/{name}": weight for name, weight in objective.named_weights().items()}
        self.everything = self._shipped | own
        self._learnable = {name: weight for name, weight in self.everything.items() if weight.trainable}
        frozen = _all_matching("finetune.freeze", settings.freeze, self._learnable)

        self.start_values: dict[str, np.ndarray] = {}
        self._share_multipliers = _factors(
            "finetune.interpolation_multipliers", settings.interpolation_multipliers, self._learnable
        )
        self.adapted: list[str] = []
        self._adapters: dict[str, keras.Variable] = {}
        direct = self._learnable
        if settings.lora:
            self._add_adapters(settings.lora, loaded, () if settings.freeze_steps else frozen)
            direct = {name: weight for name, weight in direct.items() if name not in loaded}
        self.everything |= self._adapters
        self.groups = self._group(direct | self._adapters, frozen, rule, settings)
        if not self.active(self.is_thawed(0)):
            raise ConfigError("finetune.freeze leaves no weight to train. Remove a pattern.")
        self.copies = min(len(_copies(weight)) for weight in self.everything.values())

    def _add_adapters(self, lora: LoRASettings, loaded: Collection[str], never: Collection[str]) -> None:
        matrices = [name for name, w in self._learnable.items() if name in loaded and len(w.shape) == 2]
        if not matrices:
            raise ConfigError("finetune.lora adapts the matrices of a trained model. Set init_from.")
        targets = _all_matching("finetune.lora.targets", lora.targets, matrices)
        self.adapted = [name for name in matrices if name in targets and name not in never]
        self._lora_scale = lora.alpha / lora.rank
        self._thin = {id(kernel) for part in self.model.parts.values() for kernel in dense_kernels(part)}
        for name in self.adapted:
            inputs, outputs = self._learnable[name].shape
            down = keras.initializers.LecunUniform()
            self._adapters[f"{name}/lora_down"] = keras.Variable(down, (inputs, lora.rank), "float32")
            self._adapters[f"{name}/lora_up"] = keras.Variable("zeros", (lora.rank, outputs), "float32")

    def _group(
        self,
        weights: Mapping[str, keras.Variable],
        frozen: set[str],
        rule: UpdateRule,
        settings: FinetuneSettings,
    ) -> list[Group]:
        multipliers = _factors("finetune.lr_multipliers", settings.lr_multipliers, self._learnable)
        hidden = _hidden_matrices(self.model) if rule.matrix_rule else {}
        grouped: dict[_Treatment, dict[str, keras.Variable]] = {}
        for name, weight in weights.items():
            owner = self._owner(name)
            if owner not in frozen or settings.freeze_steps:
                key = _Treatment(
                    owner in frozen, multipliers.get(owner, 1.0), len(weight.shape) > 1, hidden.get(name)
                )
                grouped.setdefault(key, {})[name] = weight
        matrix_rule = rule.matrix_rule or rule
        return [
            Group(grouped[key], key.lr_multiplier, key.decays, key.waits, matrix_rule if key.matrix else rule)
            for key in sorted(grouped, key=lambda key: key.waits)
        ]

    def _owner(self, name: str) -> str:
        """The weight that `name` is, or adapts."""
        return name.rpartition("/")[0] if name in self._adapters else name

    def copy(self, weight: keras.Variable, local: int) -> tf.Variable:
        """The variable that a local replica reads. A model from outside the strategy's scope has only one."""
        return _copies(weight)[min(local, self.copies - 1)]

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        for name, value in values.items():
            self.everything[name].assign(value)

    def is_thawed(self, step: int) -> bool:
        return step >= self._thaw_step

    def active(self, thawed: bool) -> list[Group]:
        return [group for group in self.groups if thawed or not group.waits]

    def learning_names(self, thawed: bool) -> set[str]:
        """The weights that change, directly or through an adapter."""
        return {self._owner(name) for group in self.active(thawed) for name in group.weights}

    def not_learnable(self) -> dict[str, keras.Variable]:
        """Statistics, counters and tables."""
        learnable = self._learnable | self._adapters
        return {name: weight for name, weight in self.everything.items() if name not in learnable}

    def frozen_names(self) -> list[str]:
        """The model's weights that could learn, but never do in this run."""
        learning = self.learning_names(True)
        return [name for name in self._learnable if name in self._shipped and name not in learning]

    def mark_trainable(self, thawed: bool) -> None:
        """Blocks read these flags when traced, and leave frozen weights out of their backward pass."""
        learning = self.learning_names(thawed)
        for name, weight in self._learnable.items():
            beside = name in self.adapted and id(weight) in self._thin  # Only its adapter gets a gradient.
            weight.trainable = name in learning and not beside

    def unmark_trainable(self) -> None:
        """Give the flags back as they were."""
        for weight in self._learnable.values():
            weight.trainable = True

    def in_training(
        self, values: Mapping[str, tf.Tensor], learned: Collection[str]
    ) -> tuple[dict[str, tf.Tensor], dict[int, tuple[tf.Tensor, tf.Tensor]]]:
        """What each weight stands for in an update, and by a kernel's `id`, the adapters that stay apart."""
        standing = {name: value for name, value in values.items() if name not in self._adapters}
        thin = {}
        for name in self.adapted:
            if f"{name}/lora_up" in learned:
                down, up = values[f"{name}/lora_down"], self._lora_scale * values[f"{name}/lora_up"]
                if id(self.everything[name]) in self._thin:
                    thin[id(self.everything[name])] = down, up
                else:
                    standing[name] += tf.matmul(down, up)
        return standing, thin

    def merged(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The model's weights that change when `values` stand in for some weights, and LoRA is merged."""

        def read(name: str) -> np.ndarray:
            return values[name] if name in values else self.everything[name].numpy()

        merged = {name: value for name, value in values.items() if name in self._shipped}
        for name in self.adapted:
            addition = read(f"{name}/lora_down") @ read(f"{name}/lora_up")
            merged[name] = read(name) + np.float32(self._lora_scale) * addition
        return merged

    def interpolated(self, values: Mapping[str, np.ndarray], start_share: float) -> dict[str, np.ndarray]:
        """`values`, and the other weights that learn, that share of the way back to where they started."""
        mixed = dict(values)
        for name, start in self.start_values.items() if start_share else ():
            value = values[name] if name in values else self.everything[name].numpy()
            share = min(start_share * self._share_multipliers.get(name, 1.0), 1.0)
            mixed[name] = value + np.float32(share) * (start - value)
        return mixed

    def unshipped(self) -> dict[str, keras.Variable]:
        """The weights that checkpoints hold beside the model's: the objective's, and the adapters."""
        unsaved = tuple(f"objective/{prefix}" for prefix in self.objective.unsaved)
        return {
            name: weight
            for name, weight in self.everything.items()
            if name not in self._shipped and not name.startswith(unsaved)
        }


def _all_matching(key: str, patterns: Iterable[str], names: Collection[str]) -> set[str]:
    return {name for pattern in patterns for name in matching(key, pattern, names)}


def _factors(key: str, by_pattern: Mapping[str, float], names: Collection[str]) -> dict[str, float]:
    return {name: factor for pattern, factor in by_pattern.items() for name in matching(key, pattern, names)}


def _copies(weight: keras.Variable) -> Sequence[tf.Variable]:
    value = weight.value
    return value.values if isinstance(value, tf.distribute.DistributedValues) else (value,)
