"""What a Zipformer does only in training, and how that changes in the course of a run.

Schedules are given as the paper's authors give them: in updates of 600 s, with a warm-up of 4,000.
"""

import itertools
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.encoders._zipformer import _gradient_rules as rules
from asrkit.layers import fold, uniform_per_row
from asrkit.runtime import keep

Schedule = float | dict[Any, float]  # From a step to the value there, with straight lines in between.

WARM_UP, MATURE = 4000.0, 100_000.0  # Every schedule has ended by the second.

_BALANCER_STRENGTH = 0.04
_BALANCED_SHARE: Schedule = {0: 0.5, 8000: 0.125}
_WHITENED_SHARE = 0.25
_MOST_DROPOUT = 0.5


def value_at(step: tf.Tensor, schedule: Schedule) -> Any:
    if not isinstance(schedule, dict):
        return schedule
    value = next(iter(schedule.values()))
    for (start, first), (end, last) in itertools.pairwise(schedule.items()):
        value += tf.clip_by_value(step - start, 0.0, float(end - start)) * ((last - first) / (end - start))
    return value


class Progress(NamedTuple):
    """What a training pass gives to a block.

    Attributes:
        step: Where the schedules stand.
        seeds: `[B]`, for what is drawn; `None` if nothing is.
    """

    step: tf.Tensor
    seeds: tf.Tensor | None

    def folded(self, index: int) -> "Progress":
        return self._replace(seeds=fold(self.seeds, index))


class Training:
    """The gradient rules and the noise of one pass through a block. With no `progress`, there are none.

    icefall runs a gradient rule in a random share of its updates. Here it always runs, at that share of its
    strength, so that the graph has no branch.

    Args:
        frame_mask: `[B, T]`, false in the padding.
        dropout: The rate that the schedule ends at.
        stride: Balancers take their statistics from every so many frames.
    """

    def __init__(
        self, progress: Progress | None, frame_mask: tf.Tensor, dropout: float = 0.0, *, stride: int = 1
    ) -> None:
        self._step = progress.step if progress else None
        self._seeds = progress.seeds if progress else None
        self._frame_mask, self._dropout, self._stride = frame_mask, dropout, stride
        self._draws = itertools.count()

    def survivors(self, rate: Any, width: int = 1) -> tf.Tensor | None:
        """`[B, 1, width]`, each false with the probability `rate`; or `None` if nothing is drawn."""
        if self._seeds is None:
            return None
        draws = uniform_per_row(fold(self._seeds, next(self._draws)), width)
        return keep(draws[:, None, :] >= value_at(self._step, rate))

    def skip(self, x: tf.Tensor, rate: Any) -> tf.Tensor:
        """Zero whole rows of `[B, T, D]`, and leave the others as they are."""
        return masked(x, self.survivors(rate))

    def dropout(self, x: tf.Tensor) -> tf.Tensor:
        """On `[B, T, D]`, with the same channels dropped throughout an utterance."""
        if self._seeds is None:
            return x
        first = max(min(3 * self._dropout, _MOST_DROPOUT), self._dropout)
        rate = value_at(self._step, {0: first, 20000: self._dropout})
        return x * tf.cast(tf.cast(self.survivors(rate, x.shape[-1]), tf.float32) / (1 - rate), x.dtype)

    def balance(
        self,
        x: tf.Tensor,
        *,
        positive: tuple[Schedule, Schedule] = (0.05, 0.95),
        magnitude: tuple[Schedule, Schedule],
        share: Schedule = _BALANCED_SHARE,
    ) -> tf.Tensor:
        if self._step is None:
            return x
        return rules.balance(
            x,
            self._frame_mask,
            positive=(value_at(self._step, positive[0]), value_at(self._step, positive[1])),
            magnitude=(value_at(self._step, magnitude[0]), value_at(self._step, magnitude[1])),
            strength=_BALANCER_STRENGTH * value_at(self._step, share),
            stride=self._stride,
        )

    def whiten(self, x: tf.Tensor, first: float, last: float, strength: float = 0.01) -> tf.Tensor:
        """On `[B, T, D]` or on heads, `[B, H, T, d]`, with a limit that rises from `first` to `last`."""
        if self._step is None:
            return x
        if x.shape.rank == 3:
            return tf.squeeze(self.whiten(tf.expand_dims(x, 1), first, last, strength), 1)
        limit = value_at(self._step, {0: first, 20000: last})
        return rules.whiten(x, self._frame_mask, limit=limit, strength=strength * _WHITENED_SHARE)

    def keep_within(self, weight: tf.Tensor, lowest: Schedule, highest: float) -> tf.Tensor:
        if self._step is None:
            return weight
        rows = tf.shape(self._frame_mask)[0]
        return rules.keep_within(weight, rows, value_at(self._step, lowest), highest)


def masked(x: tf.Tensor, survivors: tf.Tensor | None) -> tf.Tensor:
    return x if survivors is None else x * tf.cast(survivors, x.dtype)
