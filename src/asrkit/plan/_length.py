"""How many updates a run has, and all that is a share of them."""

import math
from collections.abc import Callable

from asrkit.config import ZipformerSettings
from asrkit.plan._draft import Draft
from asrkit.plan._facts import Costs, Facts

_FEWEST_UPDATES = 40
_ZIPFORMER_BATCH_SECONDS, _EDEN_WARM_UP = 600, 500  # icefall's: its schedules count updates of that size.
_MOST_STRETCH = 3  # Spare minutes may lengthen a run by this factor. More would only overfit.
_EVALUATIONS, _EVALUATION_SHARE, _LEAST_TRAINING_SHARE = 4, 0.1, 0.5
_EVALUATION_UPDATES, _CHECKPOINT_UPDATES, _CHECKPOINT_SECONDS = (100, 5000), (25, 1000), 120


def updates_in_epoch(draft: Draft, facts: Facts) -> float:
    """As measured, or else as the amount of speech suggests."""
    if facts.costs:
        return facts.costs.updates_in_epoch
    config = draft.config
    shares = zip(facts.corpora, config.data.held_out_shares, strict=True)
    return max(sum(corpus.seconds * (1 - share) for corpus, share in shares) / config.train.batch_seconds, 1)


def total_updates(draft: Draft, facts: Facts) -> int:
    train = draft.config.train
    by_epochs = train.max_epochs and math.ceil(train.max_epochs * updates_in_epoch(draft, facts))
    return min(limit for limit in (train.max_steps, by_epochs) if limit)


def choose_length(draft: Draft, facts: Facts, wanted: Callable[[float], float]) -> None:
    """`wanted` gives the updates that the speech is good for, from those in an epoch."""
    in_epoch, minutes = updates_in_epoch(draft, facts), draft.stated.values.get("train.minutes")
    updates, reason = max(round(wanted(in_epoch)), _FEWEST_UPDATES), "for this much speech"
    if minutes and (costs := facts.costs):
        affordable = _affordable_updates(draft, costs, minutes)
        if costs.once > (1 - _LEAST_TRAINING_SHARE) * 60 * minutes:
            hearing, learning = costs.once / 60, affordable * costs.update / 60
            draft.note(
                f"the frozen blocks need about {hearing:.0f} minutes to hear the speech once, so the run "
                f"will take about {hearing + learning:.0f}, and not {minutes:g}"
            )
        # A cached output never varies, so it is soon learned by heart.
        most = updates if draft.config.finetune.cache_frozen else _MOST_STRETCH * updates
        is_capped = affordable > most
        why = "and more would overfit" if is_capped else f"for {minutes:g} minutes in all"
        updates, reason = min(affordable, most), f"at {costs.update:.2f} s an update, {why}"
    draft.choose({"train.max_steps": updates}, f"about {updates / in_epoch:.1f} epochs {reason}")


def _evaluation_seconds(draft: Draft, costs: Costs) -> float:
    config = draft.config
    return costs.evaluation * len(config.finetune.interpolation) * (2 if config.train.average_steps else 1)


def _evaluations(draft: Draft, costs: Costs, minutes: float) -> int:
    affordable = int(_EVALUATION_SHARE * 60 * minutes / max(_evaluation_seconds(draft, costs), 1e-3))
    return min(max(affordable, 1), _EVALUATIONS)


def _affordable_updates(draft: Draft, costs: Costs, minutes: float) -> int:
    evaluating = _evaluations(draft, costs, minutes) * _evaluation_seconds(draft, costs)
    before = costs.evaluation if draft.config.init_from else 0.0
    left = 60 * minutes - costs.spent - costs.start - costs.once - before - evaluating
    return max(int(max(left, _LEAST_TRAINING_SHARE * 60 * minutes) / costs.update), 1)


def plan_schedules(draft: Draft, facts: Facts) -> None:
    """These become numbers now, so that making the run longer does not take it back into its warm-up."""
    config, updates = draft.config, total_updates(draft, facts)
    warm_ups = {"optimizer.warmup_steps": config.optimizer.warmup_for(updates)}
    if (head := config.model.transducer) and head.loss == "pruned":
        warm_ups["model.transducer.pruned_warmup_steps"] = min(updates // 10, head.pruned_warmup_steps)
    if isinstance(config.model.encoder, ZipformerSettings) and facts.given_model == "no":
        usual = round(
            config.model.encoder.warmup_steps * _ZIPFORMER_BATCH_SECONDS / config.train.batch_seconds
        )
        is_trained = facts.start is not None and facts.start.spec["encoder"]["type"] == "zipformer"
        warm_ups["model.encoder.warmup_steps"] = 0 if is_trained else min(updates // 10, usual)
    if config.optimizer.schedule == "eden":
        warm_ups["optimizer.warmup_steps"] = min(updates // 10, _EDEN_WARM_UP)
    draft.choose(warm_ups, "a warm-up takes a tenth of the run at most")

    minutes = draft.stated.values.get("train.minutes")
    if minutes and (costs := facts.costs):
        evaluate = math.ceil(updates / _evaluations(draft, costs, minutes))
        checkpoint = math.ceil(_CHECKPOINT_SECONDS / costs.update)
    else:
        evaluate = _within(updates / (_EVALUATIONS if facts.start else 6), *_EVALUATION_UPDATES)
        checkpoint = _within(updates / 12, *_CHECKPOINT_UPDATES)
    intervals = {
        "train.eval_every": evaluate,
        "train.checkpoint_every": checkpoint,
        "train.log_every": _within(updates / 20, 1, 100),
    }
    draft.choose(intervals, f"for a run of {updates:,} updates")


def _within(updates: float, fewest: int, most: int) -> int:
    return min(max(math.ceil(updates), fewest), most)
