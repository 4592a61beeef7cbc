"""The settings of transformers' `generate` that a checkpoint carries."""

from collections.abc import Collection, Mapping
from typing import Any

from asrkit._console import log
from asrkit.pretrained._checkpoint import CONFIG, PublishedCheckpoint

_FILE = "generation_config.json"
# The value at which each leaves a greedy search as it is. So does null.
_NEUTRAL: dict[str, Any] = {
    "bad_words_ids": [],
    "begin_suppress_tokens": [],
    "compression_ratio_threshold": None,
    "condition_on_prev_tokens": False,
    "diversity_penalty": 0,
    "do_sample": False,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "length_penalty": 1,
    "max_length": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "no_repeat_ngram_size": 0,
    "num_beam_groups": 1,
    "num_beams": 1,
    "num_return_sequences": 1,
    "repetition_penalty": 1,
    "return_timestamps": False,
    "suppress_tokens": [],
    "temperature": 1,
}
_NO_BEARING = (
    *("_", "transformers_version", "bos_token_id", "pad_token_id"),
    *("use_cache", "cache_", "output_", "return_dict", "compile_", "disable_compile", "remove_invalid"),
    # These serve only sampling, a beam or an assistant model.
    *("top_", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "early_stopping"),
    *("assistant_", "num_assistant_", "is_assistant", "target_lookbehind"),
)


def generation_settings(
    checkpoint: PublishedCheckpoint, *, used: Collection[str], fixed: Mapping[str, Any]
) -> dict[str, Any]:
    """The settings, with a warning that names each one that would change the result and is not followed.

    Args:
        used: The keys that the caller follows.
        fixed: The values that asrkit decodes by, whatever the checkpoint says.
    """
    neutral = _NEUTRAL | dict(fixed)
    if checkpoint.has(_FILE):
        name, settings = _FILE, checkpoint.read(_FILE)
    else:  # Older checkpoints keep them among the model's own.
        name, settings = CONFIG, {key: x for key, x in checkpoint.config.items() if key in {*neutral, *used}}
    dropped = [
        f"{key}={value!r}"
        for key, value in settings.items()
        if key not in used
        and not key.startswith(_NO_BEARING)
        and value not in (None, neutral.get(key), [neutral.get(key)])
    ]
    if dropped:
        beams = 1 if "num_beams" in used else settings.get("num_beams") or 1
        log.warning(
            "%s: asrkit does not follow these settings of %s, so transformers may write other text: %s.%s",
            checkpoint.name,
            name,
            ", ".join(dropped),
            f" For its beam, give --beam {beams}." if beams != 1 else "",
        )
    return settings
