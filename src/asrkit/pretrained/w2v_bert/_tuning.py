"""How w2v-BERT is fine-tuned: whole on a GPU, and on a CPU by a small top above its frozen lower blocks."""

from collections.abc import Iterator

from asrkit.models import Spec
from asrkit.pretrained._tuning import Advice, Situation

_DEPTH_ON_CPU = 15  # See benchmarks/w2v_bert_depth.py.
_BLOCKS = "encoder/block_*"
_PREVENT_CACHING = (
    *("augment.noise.folder", "augment.reverb.folder", "data.join_seconds", "finetune.freeze_steps"),
    *("model.ctc.consistency_weight", "objective.path"),
)
_MASKS = "augment.time_masks", "augment.frequency_masks", "augment.time_warp"


def layout(spec: Spec, situation: Situation) -> Iterator[Advice]:
    encoder, settled = spec["encoder"], situation.settled
    if situation.gpus or not situation.is_large:
        return
    if situation.new_heads and not encoder["adapter_layers"]:
        depth = min(_DEPTH_ON_CPU, encoder["layers"])
        yield Advice({"finetune.encoder_layers": depth}, "frozen, the blocks above these serve a head worse")
    elif not _has_top(spec):
        return
    if "finetune.freeze" in settled or situation.uses_lora or settled.get("finetune.top", {}) is None:
        return
    if not _has_top(spec):
        yield Advice({"finetune.top": {}}, "on a CPU, a small new top learns in place of the blocks")
    frozen = ["encoder/projection", _BLOCKS]
    yield Advice({"finetune.freeze": frozen}, "on a CPU, only the top learns")
    if settled.get("finetune.cache_frozen", not any(map(settled.get, _PREVENT_CACHING + _MASKS))):
        once = {"finetune.cache_frozen": True, "augment.speeds": [1.0], **dict.fromkeys(_MASKS[:2], 0)}
        yield Advice(once, "the frozen blocks hear each utterance once")


def _has_top(spec: Spec) -> bool:
    return spec["encoder"]["adapter_stride"] == 1


def advise(spec: Spec, situation: Situation) -> Iterator[Advice]:
    settled = situation.settled
    gets_top = any(key.startswith("finetune.top") and x is not None for key, x in settled.items())
    if (gets_top or _has_top(spec)) and _BLOCKS in settled.get("finetune.freeze", ()):
        settings = {
            "model.dropout": 0.25,
            "optimizer.lr": 2e-3 if situation.new_heads else 5e-4,
            "optimizer.weight_decay": 0.1,
            "finetune.lr_multipliers": {},
            "train.batch_seconds": 120 * situation.gpus or 20,
        }
        yield Advice(settings, "for a top that learns alone")
        if "ctc" in situation.new_heads:
            yield Advice({"model.ctc.blank_lead": 5.0}, "the frozen blocks already tell sounds apart")
    elif new := [*(["encoder/adapter*"] if gets_top else []), *situation.new_heads]:
        rates = {"optimizer.lr": 5e-5, "finetune.lr_multipliers": dict.fromkeys(new, 20)}
        yield Advice(rates, "a low rate for w2v-BERT, and a high one for what is new")
