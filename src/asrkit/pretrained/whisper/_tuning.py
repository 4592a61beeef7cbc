"""How Whisper is fine-tuned. Its rates were tuned on whisper-tiny, and wider models need lower ones."""

from collections.abc import Iterator

from asrkit.errors import ConfigError
from asrkit.models import Spec
from asrkit.pretrained._tuning import Advice, Languages, Situation
from asrkit.pretrained.whisper._frontend import WhisperFrontend
from asrkit.pretrained.whisper._languages import language_code
from asrkit.pretrained.whisper._prompt import AUTO

_TINY_WIDTH = 384


def advise(spec: Spec, situation: Situation) -> Iterator[Advice]:
    if situation.new_heads:
        yield from _under_a_new_head(spec, situation)
    elif spec.get("attention", {}).get("prompt"):
        yield from _language(spec["attention"]["prompt"], situation)
        yield from _windows(spec, situation)
        yield Advice({"finetune.beam": 5}, "a beam finds the rarer words that fine-tuning makes less likely")
        yield Advice({"optimizer.lr": _for_width(6e-5, spec)}, "a rate for its width")
        if not (situation.uses_lora or situation.adds_tokens):
            yield Advice(
                {"finetune.freeze": ["attention/embedding"]}, "words that the corpus lacks stay known"
            )
        # The starting weights know nothing of a context that is newly made short.
        if spec["frontend"].get("short_context") or not situation.settled.get("finetune.short_context"):
            yield from _against_forgetting(situation)


def _for_width(rate: float, spec: Spec) -> float:
    return float(f"{rate * (_TINY_WIDTH / spec['encoder']['dim']) ** 1.5:.1g}")


def _under_a_new_head(spec: Spec, situation: Situation) -> Iterator[Advice]:
    yield Advice({"finetune.short_context": True}, "the encoder hears each utterance alone, not 30 s")
    narrow = {
        "augment.frequency_masks": 1,
        "augment.frequency_share": 0.1,
        "augment.time_masks": 2,
        "augment.time_share": 0.03,
    }
    yield Advice(narrow, "with wide masks, a new head on this encoder stays silent")
    if not situation.is_large:
        yield Advice({"train.batch_seconds": 120 * situation.gpus or 20}, "a new head needs many updates")
    if not situation.is_large and situation.settled.get("optimizer.name", "muon") == "muon":
        settings = {
            "optimizer.name": "muon",
            "optimizer.lr": _for_width(1e-3, spec),
            "finetune.lr_multipliers": dict.fromkeys(situation.new_heads, 5),
        }
        yield Advice(settings, "with Muon, a new head soon gets past writing nothing")


def _windows(spec: Spec, situation: Situation) -> Iterator[Advice]:
    settled, frontend = situation.settled, spec["frontend"]
    window = frontend["max_frames"] * WhisperFrontend.hop / WhisperFrontend.sample_rate
    is_short = settled.get("finetune.short_context")
    is_short = frontend.get("short_context") if is_short is None else is_short
    seconds = settled.get(
        "data.join_seconds", None if is_short or settled.get("finetune.cache_frozen") else window
    )
    if not seconds:
        return
    yield Advice({"data.join_seconds": seconds}, "utterances are joined to fill Whisper's window")
    settings = {
        "train.batch_seconds": seconds * (8 * situation.gpus or 2),
        "augment.time_masks": 10,
        "augment.time_share": 0.005,
    }
    yield Advice(settings, "to suit joined windows")
    if spec["attention"]["prompt"].get("first_timestamp"):
        yield Advice({"finetune.timestamp_share": 0.2}, "the joins give true timestamps, so it keeps them")


def _against_forgetting(situation: Situation) -> Iterator[Advice]:
    if not any(situation.settled.get("finetune.interpolation", [True])):
        return
    yield Advice(
        {"finetune.interpolation": [0.2]}, "part of the starting weights is kept, against forgetting"
    )
    multipliers, reason = {"encoder": 0.75}, "less of them in the encoder, which learns the new speech"
    if not situation.adds_tokens:
        # They are trained and then put back, which forgets less than freezing them does.
        multipliers["attention/*/feed_forward"] = 5
        reason += ", and more in the decoder's feed-forward layers, which learn transcripts by heart"
    yield Advice({"finetune.interpolation_multipliers": multipliers}, reason)


def _language(prompt: dict, situation: Situation) -> Iterator[Advice]:
    known, own = prompt.get("languages"), prompt.get("language", AUTO)
    if not known or situation.settled.get("finetune.language", AUTO) != AUTO:
        return

    def named(corpus: Languages) -> set[str]:
        return {language_code(name, known) for name in corpus.named - {""}}

    in_rows = set().union(*map(named, situation.languages))
    if lacking := sorted(in_rows - known.keys()):
        raise ConfigError(
            f"Rows name the language {lacking[0]!r}, which Whisper lacks. Set finetune.language, or give "
            f"--language, with the nearest one to learn them under: {', '.join(known)}."
        )
    if "finetune.language" in situation.settled:
        return

    def of_other_rows(corpus: Languages) -> str | None:
        if len(named(corpus)) == 1:
            return min(named(corpus))
        is_complete = named(corpus) and "" not in corpus.named
        return None if is_complete else corpus.heard if own == AUTO else own

    others = list(map(of_other_rows, situation.languages))
    found = in_rows | set(filter(None, others))
    if len(found) > 1:
        yield Advice({"finetune.language": AUTO}, "each row is learned in its own language")
        if any("" in corpus.named for corpus in situation.languages):
            reason = "for rows that name no language, that of their corpus; set others if these are wrong"
            yield Advice({"finetune.corpus_languages": others}, reason)
    elif in_rows:
        yield Advice({"finetune.language": min(found)}, "the language that the rows name")
    elif found and own == AUTO:
        reason = "the language that it hears in a sample; set another if that is wrong"
        yield Advice({"finetune.language": min(found)}, reason)
