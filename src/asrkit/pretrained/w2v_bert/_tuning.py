"""How w2v-BERT is fine-tuned under a new head."""

from collections.abc import Iterator

from asrkit.models import Spec
from asrkit.pretrained._tuning import Advice, Situation

_DEPTH_ON_CPU = 16  # A probe does best after 15 blocks (benchmarks/w2v_bert_depth.py). One more learns.
_PREVENT_CACHING = (
    *("augment.noise.folder", "augment.reverb.folder", "data.join_seconds", "finetune.freeze_steps"),
    *("model.ctc.consistency_weight", "objective.path"),
)
_MASKS = "augment.time_masks", "augment.frequency_masks", "augment.time_warp"


def layout(spec: Spec, situation: Situation) -> Iterator[Advice]:
    encoder, settled = spec["encoder"], situation.settled
    if not situation.new_heads or situation.gpus or not situation.is_large or encoder["adapter_layers"]:
        return
    depth = min(_DEPTH_ON_CPU, encoder["layers"])
    yield Advice(
        {"finetune.encoder_layers": depth}, "on a CPU, the blocks above these cost more than they add"
    )
    if "finetune.freeze" in settled:
        return
    below = range((settled.get("finetune.encoder_layers", depth) or encoder["layers"]) - 1)
    frozen = ["encoder/projection", *(f"encoder/block_{index}" for index in below)]
    yield Advice({"finetune.freeze": frozen}, "on a CPU, only the top block learns")
    if below and settled.get("finetune.cache_frozen", not any(map(settled.get, _PREVENT_CACHING + _MASKS))):
        once = {"finetune.cache_frozen": True, "augment.speeds": [1.0], **dict.fromkeys(_MASKS[:2], 0)}
        yield Advice(once, "the frozen blocks hear each utterance once")


def advise(situation: Situation) -> Iterator[Advice]:
    if not situation.new_heads:
        return
    if situation.settled.get("finetune.cache_frozen") and not situation.uses_lora:
        settings = {
            "model.dropout": 0.1,
            "optimizer.lr": 4e-4,
            "finetune.lr_multipliers": dict.fromkeys(situation.new_heads, 5),
            "train.batch_seconds": 120 * situation.gpus or 16,
        }
        yield Advice(settings, "for a top that learns alone")
    else:
        rates = {"optimizer.lr": 5e-5, "finetune.lr_multipliers": dict.fromkeys(situation.new_heads, 20)}
        yield Advice(rates, "a low rate for w2v-BERT, and a high one for its new head")
