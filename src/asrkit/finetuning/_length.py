"""How many updates a fine-tuning run has, and how often it is evaluated."""

import dataclasses
import math

from asrkit.pretrained import Advice, Situation

_FEWEST_UPDATES = 40
_MOST_STRETCH = 3  # Spare minutes may lengthen a run by this factor. More would only overfit.
_MOST_EVALUATIONS, _EVALUATION_SHARE, _LEAST_TRAINING_SHARE = 4, 0.1, 0.5
_CHECKPOINT_SECONDS = 120
_EPOCHS_AT_FULL_RATE = 2


@dataclasses.dataclass(frozen=True)
class Costs:
    """Seconds on this machine.

    Attributes:
        spent: Since the clock began.
        start: What the trainer takes before its first update, evaluation aside.
        evaluation: One pass over the dev corpora.
        variants: The passes that an evaluation takes after the first.
    """

    spent: float
    start: float
    update: float
    evaluation: float
    variants: int


def rate_for(rate: float, epochs: float) -> Advice:
    """Further passes over the same speech teach little, and carry the weights further from their start."""
    lowered = float(f"{rate * math.sqrt(_EPOCHS_AT_FULL_RATE / epochs):.2g}")
    settings = {"optimizer.lr": lowered} if epochs > _EPOCHS_AT_FULL_RATE else {}
    return Advice(settings, "a lower rate for that many epochs, against forgetting")


def choose_length(situation: Situation, updates_in_epoch: int, costs: Costs, minutes: float | None) -> Advice:
    # Less speech bears more passes, and a new head needs many.
    epochs = max((30 if situation.needs_new_head else 4) / situation.hours**0.35, 2)
    updates, reason = max(round(epochs * updates_in_epoch), _FEWEST_UPDATES), "for this much speech"
    seconds = updates * costs.update if minutes is None else 60 * minutes
    each = max(costs.evaluation * costs.variants, 1e-3)
    evaluations = min(max(int(_EVALUATION_SHARE * seconds / each), 1), _MOST_EVALUATIONS)
    if minutes is not None:
        left = seconds - costs.spent - costs.start - costs.evaluation - evaluations * each
        affordable = max(int(max(left, _LEAST_TRAINING_SHARE * seconds) / costs.update), 1)
        is_capped = affordable > _MOST_STRETCH * updates
        reason = "and more would overfit" if is_capped else f"for {minutes:g} minutes in all"
        updates = min(affordable, _MOST_STRETCH * updates)
    settings = {
        "train.max_steps": updates,
        "train.eval_every": math.ceil(updates / evaluations),
        "train.checkpoint_every": math.ceil(_CHECKPOINT_SECONDS / costs.update),
        "train.log_every": min(math.ceil(updates / 20), 100),
    }
    return Advice(
        settings, f"{updates / updates_in_epoch:.1f} epochs at {costs.update:.2f} s an update, {reason}"
    )
