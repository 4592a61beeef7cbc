"""How `asrkit finetune` trains Whisper."""

from collections.abc import Iterator

from asrkit.models import Spec
from asrkit.pretrained._tuning import Advice, Situation
from asrkit.pretrained.whisper._decoder import AUTO
from asrkit.pretrained.whisper._frontend import WhisperFrontend
from asrkit.pretrained.whisper._languages import language_code

_TINY_WIDTH = 384  # Rates were tuned on whisper-tiny. Wider models need lower ones.


def advise(spec: Spec, situation: Situation) -> Iterator[Advice]:
    narrowness = _TINY_WIDTH / spec["encoder"]["dim"]
    window = spec["frontend"]["max_frames"] * WhisperFrontend.hop / WhisperFrontend.sample_rate
    if situation.longest_seconds > 0.9 * window:
        yield Advice(
            {"augment.speeds": [1.0]}, "slowed down, the longest utterances would not fit its window"
        )
    if situation.needs_new_head:
        yield from _under_a_new_head(narrowness, situation)
    elif spec.get("attention", {}).get("prompt"):
        yield from _as_whisper(spec, narrowness, window, situation)


def _under_a_new_head(narrowness: float, situation: Situation) -> Iterator[Advice]:
    yield Advice({"finetune.short_context": True}, "the encoder hears each utterance alone, not 30 s")
    gentle = {
        "model.dropout": 0.0,
        "augment.frequency_masks": 1,
        "augment.frequency_share": 0.1,
        "augment.time_masks": 2,
        "augment.time_share": 0.03,
    }
    yield Advice(gentle, "Whisper never had dropout, and with it and wide masks a new head stays silent")
    if not situation.is_large:
        settings = {
            "train.batch_seconds": 120 * situation.gpus or 20,
            "optimizer.name": "muon",
            "optimizer.lr": float(f"{1e-3 * narrowness**1.5:.1g}"),
            "finetune.lr_multipliers": {"ctc": 5},
        }
        yield Advice(settings, "Muon soon takes a new head past writing nothing")


def _as_whisper(spec: Spec, narrowness: float, window: float, situation: Situation) -> Iterator[Advice]:
    yield from _language(spec["attention"]["prompt"], situation)
    if not spec["frontend"].get("short_context"):
        settings = {
            "data.join_seconds": window,
            "train.batch_seconds": window * (8 * situation.gpus or 2),
            "augment.time_masks": 10,
            "augment.time_share": 0.005,
        }
        yield Advice(settings, "utterances are joined to fill Whisper's window")
        if spec["attention"]["prompt"].get("first_timestamp"):
            yield Advice(
                {"finetune.timestamp_share": 0.2}, "the joins give true timestamps, so it keeps them"
            )
    if situation.is_large:
        lora = {"finetune.lora": {"rank": 16, "alpha": 32}, "finetune.freeze": [], "optimizer.lr": 3e-4}
        yield Advice(lora, "low-rank additions keep a large model within memory")
    else:
        yield Advice({"optimizer.lr": float(f"{6e-5 * narrowness**1.5:.1g}")}, "a rate for its width")
        if not situation.adds_tokens:
            yield Advice(
                {"finetune.freeze": ["attention/embedding"]}, "words that the corpus lacks stay known"
            )
    yield _against_forgetting(situation)


def _against_forgetting(situation: Situation) -> Advice:
    multipliers, reason = {"encoder": 0.75}, "part of the starting weights is kept, against forgetting"
    if not situation.adds_tokens:
        # They are trained and then put back, which forgets less than freezing them does.
        multipliers["attention/*/feed_forward"] = 5
        reason += ", and all of the decoder's feed-forward layers"
    return Advice(
        {"finetune.interpolation": [0.2], "finetune.interpolation_multipliers": multipliers}, reason
    )


def _language(prompt: dict, situation: Situation) -> Iterator[Advice]:
    known, named = prompt.get("languages"), set(map(language_code, situation.languages - {""}))
    if not known:
        return
    if len(named & known.keys()) > 1:
        yield Advice({"finetune.language": AUTO}, "each row is learned in its own language")
    elif named & known.keys():
        yield Advice({"finetune.language": min(named & known.keys())}, "the language that the rows name")
    elif prompt.get("language", AUTO) == AUTO and situation.heard_language:
        reason = "the language that it hears in a sample; set another if that is wrong"
        yield Advice({"finetune.language": situation.heard_language}, reason)
