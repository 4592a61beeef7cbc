"""Whisper's language, task and context: as published, and as the user sets them."""

import re
from typing import Any

from asrkit.errors import ConfigError, ModelError
from asrkit.models import Spec
from asrkit.pretrained._checkpoint import PublishedCheckpoint
from asrkit.pretrained.whisper._languages import language_code
from asrkit.pretrained.whisper._prompt import AUTO
from asrkit.text import Tokenizer

_TASKS = "transcribe", "translate"
_MULTILINGUAL_VOCABULARY = 51865  # English-only models have one token fewer.


def published_prompt(checkpoint: PublishedCheckpoint, tokenizer: Tokenizer) -> dict[str, Any]:
    """The fields of the decoder's `Prompt`. Older checkpoints keep generation settings in config.json."""
    settings = checkpoint.config | checkpoint.read_optional("generation_config.json")
    controls = {
        match[1]: index
        for index, piece in enumerate(tokenizer.pieces)
        if (match := re.fullmatch(r"<\|([a-z]+)\|>", piece))
    }
    if "notimestamps" not in controls:
        raise ModelError(f"The tokenizer of {checkpoint.name} has no <|notimestamps|>. Use Whisper's own.")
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
    if not settings.get("is_multilingual", tokenizer.vocab_size >= _MULTILINGUAL_VOCABULARY):
        return prompt
    languages = {code: index for code, index in controls.items() if len(code) <= 3}
    tasks = {task: controls[task] for task in _TASKS}
    forced = [index for _, index in settings.get("forced_decoder_ids") or []]
    language = settings.get("language") or next(
        (code for code in languages if languages[code] in forced), AUTO
    )
    task = settings.get("task") or next((task for task in tasks if tasks[task] in forced), "transcribe")
    return prompt | {
        "languages": languages,
        "tasks": tasks,
        "language": language_code(language),
        "task": task,
    }


def with_options(
    spec: Spec,
    source: object,
    *,
    short_context: bool | None = None,
    language: str | None = None,
    task: str | None = None,
) -> Spec:
    """`spec` with the options that are not `None`."""
    if short_context is not None:
        if spec["frontend"]["type"] != "whisper":
            raise ConfigError(f"short_context is for Whisper models, and {source} is not one. Leave it out.")
        spec = spec | {"frontend": spec["frontend"] | {"short_context": short_context}}
    for key, value in ("language", language and language_code(language)), ("task", task):
        if value is None:
            continue
        prompt = spec.get("attention", {}).get("prompt")
        if not prompt:
            raise ConfigError(f"{key} is part of Whisper's prompt, and {source} has none. Leave it out.")
        if prompt.get("languages"):
            choices = {"language": [AUTO, *sorted(prompt["languages"])], "task": list(prompt["tasks"])}[key]
        else:
            choices = {"language": [AUTO, "en"], "task": ["transcribe"]}[key]
        if value not in choices:
            raise ConfigError(f"{source} has no {key} {value!r}. Use one of: {', '.join(choices)}.")
        spec = spec | {"attention": spec["attention"] | {"prompt": prompt | {key: value}}}
    return spec
