"""Whisper's language, task, beam and context: as published, and as the user sets them."""

import re
from typing import Any

from asrkit.errors import ConfigError, ModelError
from asrkit.models import Spec
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained._generation import generation_settings
from asrkit.pretrained.whisper._languages import language_code
from asrkit.pretrained.whisper._prompt import AUTO
from asrkit.pretrained.whisper._timestamps import LATEST_FIRST
from asrkit.text import Tokenizer

_TASKS = "transcribe", "translate"
_MULTILINGUAL_END = 50257  # English-only models have one token fewer before <|endoftext|>.
_FOLLOWED = (
    *("suppress_tokens", "begin_suppress_tokens", "alignment_heads", "forced_decoder_ids"),
    *("is_multilingual", "language", "lang_to_id", "task", "task_to_id", "num_beams"),
)


def published_prompt(checkpoint: PublishedCheckpoint, tokenizer: Tokenizer) -> dict[str, Any]:
    """The fields of the decoder's `Prompt`."""
    controls = {
        match[1]: index
        for index, piece in enumerate(tokenizer.pieces)
        if (match := re.fullmatch(r"<\|([a-z]+)\|>", piece))
    }
    if "notimestamps" not in controls:
        raise ModelError(f"The tokenizer of {checkpoint.name} has no <|notimestamps|>. Use Whisper's own.")
    fixed = {
        "decoder_start_token_id": tokenizer.start,
        "eos_token_id": tokenizer.end,
        "no_timestamps_token_id": controls["notimestamps"],
        "prev_sot_token_id": controls.get("startofprev"),
        "max_length": checkpoint.config["max_target_positions"],
        "max_initial_timestamp_index": LATEST_FIRST,
    }
    settings = generation_settings(checkpoint, used=_FOLLOWED, fixed=fixed)
    first_timestamp = controls["notimestamps"] + 1
    prompt: dict[str, Any] = {
        "no_timestamps": controls["notimestamps"],
        "suppressed": settings.get("suppress_tokens") or [],
        "suppressed_first": settings.get("begin_suppress_tokens") or [],
        "no_speech": controls.get("nospeech", controls.get("nocaptions")),
        # Older tokenizers do not list the timestamps, which fill the rest of the vocabulary.
        "first_timestamp": first_timestamp if first_timestamp < tokenizer.vocab_size else None,
        "alignment_heads": settings.get("alignment_heads") or [],
    }
    if settings.get("num_beams") not in (None, 1):
        prompt["beam"] = settings["num_beams"]
    if not settings.get("is_multilingual", tokenizer.end >= _MULTILINGUAL_END):
        return prompt
    listed = sorted((settings.get("lang_to_id") or {}).items(), key=lambda pair: pair[1])
    languages = {token.strip("<|>"): index for token, index in listed}
    languages = languages or {code: index for code, index in controls.items() if len(code) <= 3}
    tasks = {task: (settings.get("task_to_id") or controls)[task] for task in _TASKS}
    language, task = settings.get("language"), settings.get("task")
    if not language and not task:  # transformers heeds the older setting only then.
        pairs = settings.get("forced_decoder_ids") or checkpoint.config.get("forced_decoder_ids") or []
        forced = [index for _, index in pairs]
        language = next((code for code in languages if languages[code] in forced), None)
        task = next((name for name in tasks if tasks[name] in forced), None)
    code = language_code(str(language), languages) if language else AUTO
    if code not in (AUTO, *languages):
        raise ModelError(
            f"{checkpoint.name} is set to the language {language!r}, which it has no token for. Correct "
            '"language" in its generation_config.json.'
        )
    return prompt | {"languages": languages, "tasks": tasks, "language": code, "task": task or "transcribe"}


def with_options(
    spec: Spec,
    source: object,
    *,
    short_context: bool | None = None,
    language: str | None = None,
    task: str | None = None,
    beam: int | None = None,
) -> Spec:
    """`spec` with the options that are not `None`."""
    if short_context is not None:
        if spec["frontend"]["type"] != "whisper":
            raise ConfigError(f"short_context is for Whisper models, and {source} is not one. Leave it out.")
        spec = spec | {"frontend": spec["frontend"] | {"short_context": short_context}}
    if beam is not None:
        if not (prompt := spec.get("attention", {}).get("prompt")):
            raise ConfigError(f"finetune.beam is for Whisper's decoder, and {source} has none. Leave it out.")
        spec = spec | {"attention": spec["attention"] | {"prompt": prompt | {"beam": beam}}}
    for key, value in ("language", language), ("task", task):
        if value is None:
            continue
        prompt = spec.get("attention", {}).get("prompt")
        if not prompt:
            raise ConfigError(f"{key} is part of Whisper's prompt, and {source} has none. Leave it out.")
        if key == "language":
            value = language_code(value, prompt.get("languages", ()))
        if prompt.get("languages"):
            choices = {"language": [AUTO, *sorted(prompt["languages"])], "task": list(prompt["tasks"])}[key]
        else:
            choices = {"language": [AUTO, "en"], "task": ["transcribe"]}[key]
        if value not in choices:
            raise ConfigError(f"{source} has no {key} {value!r}. Use one of: {', '.join(choices)}.")
        spec = spec | {"attention": spec["attention"] | {"prompt": prompt | {key: value}}}
    return spec
