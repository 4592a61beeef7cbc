"""MMS (Pratap et al. 2023): one wav2vec 2.0 encoder, with small adapters and a head for each language."""

import difflib
from collections.abc import Iterator

from asrkit.errors import ConfigError
from asrkit.models import Spec
from asrkit.pretrained._arrays import LazyArrays
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._tuning import Advice, Situation

_MOST_LISTED = 20
_SHARED = "frontend", "encoder/projection", "encoder/positions", "encoder/norm"


def language_tensors(checkpoint: PublishedCheckpoint) -> LazyArrays:
    """The adapters and the head of `checkpoint.language`. It also sets the vocabulary's size to theirs."""
    language, vocabularies = str(checkpoint.language), checkpoint.read("vocab.json")
    known = sorted(code for code, tokens in vocabularies.items() if isinstance(tokens, dict))
    if not known:
        raise ConfigError(f"{checkpoint.name} has a single language. Leave out the language.")
    if language not in known:
        nearest = known if len(known) <= _MOST_LISTED else difflib.get_close_matches(language, known, 8, 0.4)
        raise ConfigError(
            f"{checkpoint.name} has no adapter for {language!r}. Its {len(known):,} languages have "
            f"three-letter codes, such as {', '.join(nearest or known[:8])}."
        )
    tensors = checkpoint.other_tensors(f"adapter.{language}.safetensors")
    checkpoint.config["vocab_size"] = len(tensors["lm_head.bias"])
    return tensors


def layout(spec: Spec, situation: Situation) -> Iterator[Advice]:
    if spec["encoder"].get("adapter_dim") and "finetune.lora.rank" not in situation.settled:
        frozen = [*_SHARED, "encoder/*/attention", "encoder/*/feed_forward"]
        yield Advice({"finetune.freeze": frozen}, "in MMS, only the adapters and the head learn a language")


def advise(spec: Spec, situation: Situation) -> Iterator[Advice]:
    if spec["encoder"].get("adapter_dim") and "encoder/*/attention" in situation.settled.get(
        "finetune.freeze", ()
    ):
        yield Advice({"optimizer.lr": 1e-3, "finetune.lr_multipliers": {}}, "a rate for MMS's adapters")
