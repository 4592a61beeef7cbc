"""The model and the optimizer for a run that starts from nothing.

The choices for under three hours were measured on AN4. The others follow published recipes, by rule.
"""

import math

from asrkit.config import DROPOUT, ZipformerSettings
from asrkit.plan._draft import Draft
from asrkit.plan._facts import Facts
from asrkit.plan._length import choose_length

_SMALL_HOURS, _TRANSDUCER_HOURS = 3, 30
_ENCODERS = (  # Up to so many hours.
    (_SMALL_HOURS, {"dim": 96, "layers": 3, "kernel_size": 7, "subsampling_kind": "conv1d"}),
    (_TRANSDUCER_HOURS, {"dim": 144, "layers": 8, "kernel_size": 15, "subsampling_kind": "conv1d"}),
    (300, {"dim": 144, "layers": 16}),
    (math.inf, {"dim": 256, "layers": 16}),
)
_FEATURES_PER_SECOND, _FRAMES_PER_LABEL, _CHARACTERS_PER_PIECE = 100, 1.75, 2
_TUNED_WIDTH, _TUNED_RATE, _UNKNOWN_WIDTH = 96, 6e-3, 256
_CPU_BATCH_SECONDS, _GPU_BATCH_SECONDS, _LEAST_BATCH_SECONDS, _UPDATES_IN_EPOCH = 120, 300, 30, 75
_CR_CTC_WARP, _CR_CTC_MASKS, _CR_CTC_MASKED_SHARE = 80, 2.5, 0.375  # Yao et al. 2024.
_EPOCHS, _MOST_EPOCHS, _ENOUGH_UPDATES = 40, 200, 3000


def plan_from_scratch(draft: Draft, facts: Facts) -> None:
    if facts.given_model == "no":
        _model(draft, facts)
        _regularisation(draft, facts)
    _optimizer(draft, facts)
    _batch(draft, facts)
    choose_length(draft, facts, _updates)


def _model(draft: Draft, facts: Facts) -> None:
    amount = f"{facts.hours:.3g} hours of speech"
    if draft.is_open("model.encoder"):
        encoder = next(encoder for hours, encoder in _ENCODERS if facts.hours < hours)
        encoder = encoder | {"subsampling": _subsampling(draft, facts)}
        draft.choose({"model.encoder": encoder}, f"a Conformer of a size for {amount}")
        if facts.hours < _SMALL_HOURS:
            frontend = {"mels": 40, "normalization": "utterance"}
            draft.choose(
                {"model.frontend": frontend}, "so few speakers cannot teach it to ignore their voices"
            )
    if not facts.labelled or draft.config.model.head_names:
        return
    if facts.hours >= _TRANSDUCER_HOURS:
        draft.choose({"model.transducer": {}}, f"a transducer is the most accurate head on {amount}")
    if draft.is_chosen("model.transducer"):
        draft.choose({"model.ctc": {"loss_weight": 0.3}}, "CTC beside it makes the encoder listen")
    elif draft.is_open("model.ctc"):
        draft.choose({"model.ctc": {}}, "CTC needs the least speech of all heads")
    else:
        draft.choose({"model.transducer": {}}, "model.ctc is off, and the model needs a head")


def _subsampling(draft: Draft, facts: Facts) -> int:
    """The most that leaves CTC enough frames for its labels."""
    by_character = draft.config.tokenizer.kind == "characters" or any(x.unit == "cer" for x in facts.corpora)
    labels_per_second = facts.characters_per_second / (1 if by_character else _CHARACTERS_PER_PIECE)
    factors = (8, 4) if facts.hours < _SMALL_HOURS else (4,)
    return next((x for x in factors if _FEATURES_PER_SECOND / x >= _FRAMES_PER_LABEL * labels_per_second), 2)


def _regularisation(draft: Draft, facts: Facts) -> None:
    draft.choose({"model.dropout": DROPOUT}, "the usual rate for a model from scratch")
    seconds = facts.seconds / facts.utterances
    masks = min(max(round(seconds), 2), 10)
    if (ctc := draft.config.model.ctc) and ctc.consistency_weight:
        masks = round(_CR_CTC_MASKS * masks)
        share = min(draft.config.augment.time_share, round(_CR_CTC_MASKED_SHARE / masks, 3))
        views = {"augment.time_warp": _CR_CTC_WARP, "augment.time_masks": masks, "augment.time_share": share}
        draft.choose(views, "CR-CTC's two views are warped alike, and then masked more than usual")
    draft.choose({"augment.time_masks": masks}, f"for utterances of {seconds:.1f} s on average")
    if facts.hours < _SMALL_HOURS:
        draft.choose({"augment.frequency_share": 0.2}, "narrow masks suit a small corpus")


def _optimizer(draft: Draft, facts: Facts) -> None:
    if isinstance(draft.config.model.encoder, ZipformerSettings):
        draft.choose({"optimizer.name": "scaled_adam"}, "a Zipformer was designed with ScaledAdam")
    draft.choose({"optimizer.name": "muon"}, "from scratch, Muon needs the fewest updates")
    config = draft.config
    if config.optimizer.name == "scaled_adam":
        usual = {"optimizer.lr": 0.045, "optimizer.schedule": "eden", "optimizer.clip_norm": None}
        draft.choose(usual, "ScaledAdam's usual setting")
    if config.optimizer.name != "muon":
        return
    encoder = config.model.encoder if facts.given_model == "no" else None
    width = getattr(encoder, "dim", None) or getattr(encoder, "units", None)
    rate = float(f"{_TUNED_RATE * min(_TUNED_WIDTH / (width or _UNKNOWN_WIDTH), 1):.2g}")
    draft.choose(
        {"optimizer.lr": rate}, f"Muon's rate for an encoder of {f'width {width}' if width else 'your own'}"
    )
    draft.choose(
        {"optimizer.weight_decay": 0.1}, "Muon's steps do not shrink, so its weights need more decay"
    )


def _batch(draft: Draft, facts: Facts) -> None:
    gpus = facts.devices.gpus
    for_devices = _GPU_BATCH_SECONDS * gpus or _CPU_BATCH_SECONDS
    for_corpus = max(10 * round(facts.seconds / _UPDATES_IN_EPOCH / 10), _LEAST_BATCH_SECONDS)
    if for_corpus < for_devices:
        draft.choose({"train.batch_seconds": for_corpus}, "a small corpus needs many updates in each epoch")
    else:
        draft.choose(
            {"train.batch_seconds": for_devices}, f"a batch for {f'{gpus} GPU(s)' if gpus else 'a CPU'}"
        )


def _updates(updates_in_epoch: float) -> float:
    return min(max(_EPOCHS * updates_in_epoch, _ENOUGH_UPDATES), _MOST_EPOCHS * updates_in_epoch)
