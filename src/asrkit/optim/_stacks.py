"""Weights of one shape, which the optimizer steps as one tensor."""

import dataclasses
import math
from collections.abc import Sequence

import tensorflow as tf

from asrkit.optim._rules import UpdateRule


@dataclasses.dataclass(frozen=True)
class Stack:
    """Weights with the same shape and rule.

    Attributes:
        lr_multipliers: A factor on the rate for each weight.
        waits: Whether they are frozen for the first `finetune.freeze_steps` updates.
    """

    names: tuple[str, ...]
    shape: tuple[int, ...]
    lr_multipliers: tuple[float, ...]
    waits: bool
    rule: UpdateRule

    @property
    def stacked_shape(self) -> tuple[int, ...]:
        return len(self.names), *self.shape

    @property
    def size(self) -> int:
        return math.prod(self.stacked_shape)


def flatten(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    # Most weights are vectors already, and each op takes a millisecond to trace.
    return tf.concat([x if x.shape.rank == 1 else tf.reshape(x, [-1]) for x in tensors], 0)


def unflatten(vector: tf.Tensor, shapes: Sequence[tuple[int, ...]]) -> list[tf.Tensor]:
    pieces = zip(tf.split(vector, [math.prod(shape) for shape in shapes]), shapes, strict=True)
    return [piece if len(shape) == 1 else tf.reshape(piece, shape) for piece, shape in pieces]
