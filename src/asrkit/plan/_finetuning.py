"""The settings for a run that starts from a trained model. Its family's advice comes before these rules."""

import dataclasses
import math
import re

from asrkit.adapt import is_matched
from asrkit.plan._draft import Draft
from asrkit.plan._facts import Facts, StartFacts
from asrkit.plan._length import choose_length, total_updates, updates_in_epoch
from asrkit.plan._vocabulary import plan_vocabulary
from asrkit.pretrained import FAMILIES, Situation
from asrkit.runtime import gigabytes

# For each weight that learns: itself, two gradients, two slots and a checkpoint's copy. The rest of the
# device's memory is left to the activations.
_BYTES_TO_LEARN, _BYTES_TO_HOLD, _MEMORY_SHARE = 24, 4, 0.5
_SMALL_GPU_BYTES = 16 * 2**30
_TOP_BLOCKS = 4
_SMALL_MODEL, _SMALL_MODELS_RATE, _RATE = 50e6, 3e-4, 5e-5
_LORA_FACTOR, _LORA_RATES = 10, (3e-4, 1e-3)
_EPOCHS_AT_FULL_RATE, _EPOCHS_WITHOUT_AUGMENTATION = 2, 2.5


def plan_finetuning(draft: Draft, facts: Facts) -> None:
    start, new_heads = facts.start, tuple[str, ...]()
    if start and facts.given_model == "no":
        if facts.labelled:
            new_heads = plan_vocabulary(draft, facts, start)
        if start.family:
            draft.take(FAMILIES[start.family].layout(start.spec, _situation(draft, facts, start, new_heads)))
        start = _as_kept(start, draft.config.finetune.encoder_layers)
        _lora(draft, facts, start)
        situation = _situation(draft, facts, start, new_heads)
        if start.family:
            draft.take(FAMILIES[start.family].advise(start.spec, situation))
        _frozen(draft, start, situation)
        _regularisation(draft, start, bool(new_heads))
    _rate(draft, start, new_heads)
    gpus = _gpus_to_fill(facts)
    batch = {"train.batch_seconds": 120 * gpus or 32}
    draft.choose(batch, f"a batch for fine-tuning on {f'{gpus} GPU(s)' if gpus else 'a CPU'}")
    short_run = {"train.average_steps": 0, "optimizer.schedule": "linear", "optimizer.clip_norm": 1.0}
    draft.choose(short_run, "for a short run from trained weights")

    # Less speech bears more passes, and a new head needs many.
    wanted = max((30 if new_heads else 4) / max(facts.hours, 1e-3) ** 0.35, 2)
    choose_length(draft, facts, lambda in_epoch: wanted * in_epoch)
    if not new_heads:
        epochs = total_updates(draft, facts) / updates_in_epoch(draft, facts)
        _lower_the_rate(draft, epochs)
        _spare_augmentation(draft, epochs)


def _as_kept(start: StartFacts, layers: int | None) -> StartFacts:
    """Without the blocks that `finetune.encoder_layers` leaves out."""

    def is_kept(name: str) -> bool:
        block = re.match(r"encoder/block_(\d+)/", name)
        return not (layers and block) or int(block[1]) < layers

    learnable = {name: size for name, size in start.learnable.items() if is_kept(name)}
    dropped = sum(start.learnable.values()) - sum(learnable.values())
    return dataclasses.replace(start, learnable=learnable, parameters=start.parameters - dropped)


def _gpus_to_fill(facts: Facts) -> int:
    """One for each hour of speech at most, or an epoch would have too few updates."""
    return min(facts.devices.gpus, math.ceil(facts.hours))


def _situation(draft: Draft, facts: Facts, start: StartFacts, new_heads: tuple[str, ...]) -> Situation:
    config = draft.config
    return Situation(
        parameters=start.parameters,
        languages=tuple(corpus.languages for corpus in facts.corpora),
        new_heads=new_heads,
        uses_lora=config.finetune.lora is not None,
        adds_tokens=config.tokenizer.extends,
        gpus=_gpus_to_fill(facts),
        settled=draft.plan.values,
    )


def _lora(draft: Draft, facts: Facts, start: StartFacts) -> None:
    settings = draft.config.finetune
    frozen = () if settings.freeze_steps else settings.freeze
    sizes = (size for name, size in start.learnable.items() if not any(is_matched(name, x) for x in frozen))
    needed = _BYTES_TO_HOLD * start.parameters + (_BYTES_TO_LEARN - _BYTES_TO_HOLD) * sum(sizes)
    memory = facts.devices.memory_bytes
    if needed > _MEMORY_SHARE * (memory or _SMALL_GPU_BYTES):
        have = gigabytes(memory) if memory else f"an assumed {gigabytes(_SMALL_GPU_BYTES)}"
        reason = f"training whole weights would take {gigabytes(needed)} of {have}, before any activation"
        draft.choose({"finetune.lora": {"rank": 16, "alpha": 32}}, reason)


def _frozen(draft: Draft, start: StartFacts, situation: Situation) -> None:
    def freeze(parts: list[str], reason: str) -> None:
        frozen = draft.config.finetune.freeze
        if new := [part for part in parts if not any(is_matched(part, x) for x in frozen)]:
            draft.revise("finetune.freeze", [*frozen, *new], reason)

    if "finetune.freeze" in draft.stated:
        return
    if any(name.startswith("frontend/") for name in start.learnable) and not draft.config.model.frontend:
        freeze(["frontend"], "a learned front end stays as it is")
    parts = dict.fromkeys("/".join(x.split("/")[:2]) for x in start.learnable if x.startswith("encoder/"))
    blocks = [part for part in parts if part.startswith("encoder/block_")]
    if blocks and situation.is_large and not situation.gpus:
        top = blocks[len(blocks) // 2 :] if situation.uses_lora else blocks[-_TOP_BLOCKS:]
        lower = [part for part in parts if part not in top and not part.startswith("encoder/adapter")]
        freeze(lower, f"on a CPU, a large encoder learns in its top {len(top)} blocks")


def _regularisation(draft: Draft, start: StartFacts, has_new_head: bool) -> None:
    rate = start.spec["encoder"].get("dropout")
    own = "" if rate is None else f", which is {rate:g} in its encoder"
    draft.choose({"model.dropout": None}, f"the model keeps its own dropout{own}")
    masks = (2, 0.2, 4, 0.05) if has_new_head else (1, 0.15, 2, 0.03)
    keys = (f"augment.{name}" for name in ("frequency_masks", "frequency_share", "time_masks", "time_share"))
    why = "a new head's many epochs" if has_new_head else "a trained model"
    draft.choose(dict(zip(keys, masks, strict=True)), f"masks for {why}")


def _rate(draft: Draft, start: StartFacts | None, new_heads: tuple[str, ...]) -> None:
    if draft.config.optimizer.name == "scaled_adam":
        draft.choose({"optimizer.lr": 0.0045}, "icefall's rate for ScaledAdam on a trained model")
    rate = _SMALL_MODELS_RATE if start and start.parameters < _SMALL_MODEL else _RATE
    if new_heads:
        draft.choose(
            {"optimizer.lr": float(f"{3 * rate:.2g}")}, "a rate for a trained encoder under a new head"
        )
        draft.choose({"finetune.lr_multipliers": dict.fromkeys(new_heads, 10)}, "a new head learns faster")
    else:
        draft.choose({"optimizer.lr": rate}, "a rate for a trained model of this size")
    config = draft.config
    if config.finetune.lora and draft.is_chosen("optimizer.lr"):
        lowest, highest = _LORA_RATES
        rate = float(f"{min(max(_LORA_FACTOR * config.optimizer.lr, lowest), highest):.2g}")
        if rate > config.optimizer.lr:
            draft.revise("optimizer.lr", rate, "raised for LoRA, whose additions start at zero")


def _lower_the_rate(draft: Draft, epochs: float) -> None:
    """Further passes over the same speech teach little, and carry the weights further from their start."""
    if epochs > _EPOCHS_AT_FULL_RATE and draft.is_chosen("optimizer.lr"):
        rate = float(f"{draft.config.optimizer.lr * math.sqrt(_EPOCHS_AT_FULL_RATE / epochs):.2g}")
        draft.revise("optimizer.lr", rate, f"lowered for {epochs:.1f} epochs, against forgetting")


def _spare_augmentation(draft: Draft, epochs: float) -> None:
    """It pays only once the model could learn the audio by heart. Until then, it slows the learning."""
    if draft.config.data.join_seconds and epochs < _EPOCHS_WITHOUT_AUGMENTATION:
        reason = f"in {epochs:.1f} epochs, joining anew is variety enough"
        plain = {"augment.frequency_masks": 0, "augment.time_masks": 0, "augment.speeds": [1.0]}
        for key in plain:
            draft.withdraw(key)
        draft.choose(plain, reason)
