"""How far a run has come. With the weights and the optimizer's state, this is all that a resume needs."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple

from asrkit.data import Position

Scores = dict[str, float]  # "wer" and "cer".

_OPENING_UPDATES = 10


class Variant(NamedTuple):
    """Which weights to ship: the latest or their running average, mixed with a share of the starting ones."""

    averaged: bool = False
    start_share: float = 0.0


LATEST = Variant()


@dataclasses.dataclass
class Progress:
    step: int = 0
    epoch: int = 0
    update_in_epoch: int = 0
    replicas: int = 0
    accumulation_steps: int = 1
    bad_updates: int = 0  # In a row.
    evaluated_step: int | None = None
    stale_evaluations: int = 0
    initial_scores: Scores | None = None  # Of `init_from`, before any update.
    initial_by_corpus: dict[str, Scores] = dataclasses.field(default_factory=dict)
    best_scores: Scores | None = None
    best_step: int | None = None
    best_is_averaged: bool = False
    best_start_share: float = 0.0
    opening_losses: list[float] = dataclasses.field(default_factory=list)
    recent_loss: float | None = None
    unlogged: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # A sum and a count.
    tried_on: str | None = None  # Stands for the machine and settings that the worst batches have passed.
    fused_attention: list[str] | None = None  # The kinds that cuDNN runs, once a GPU has chosen.

    def add(self, metrics: Mapping[str, float]) -> None:
        """Take in an update that was applied."""
        self.add_to_means(metrics)
        loss = metrics["loss"]
        if len(self.opening_losses) < _OPENING_UPDATES:
            self.opening_losses.append(loss)
        self.recent_loss = loss if self.recent_loss is None else 0.95 * self.recent_loss + 0.05 * loss

    def add_to_means(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            total, count = self.unlogged.get(name, (0.0, 0))
            self.unlogged[name] = [total + value, count + 1]

    def add_evaluation(self, scores: Scores, metric: str, variant: Variant, *, eligible: bool = True) -> None:
        """Take in this step's dev scores. Of equal ones, the later is the best."""
        best = math.inf if self.best_scores is None else self.best_scores[metric]
        score = scores[metric] if eligible else math.inf
        self.evaluated_step = self.step
        self.stale_evaluations = 0 if score < best else self.stale_evaluations + 1
        if score <= best:
            self.best_scores, self.best_step = scores, self.step
            self.best_is_averaged, self.best_start_share = variant

    @property
    def best_variant(self) -> Variant:
        return Variant(self.best_is_averaged, self.best_start_share)

    def forget_best(self) -> None:
        self.best_scores = self.best_step = self.evaluated_step = None

    @property
    def position(self) -> Position:
        return Position(self.epoch, self.update_in_epoch)

    def take_means(self) -> dict[str, float]:
        """Each metric's mean since the last call."""
        means = {name: total / count for name, (total, count) in self.unlogged.items()}
        self.unlogged = {}
        return means
