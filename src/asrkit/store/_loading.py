"""Finding a model: a model folder, a run folder or a published checkpoint."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrkit._console import log
from asrkit._files import surviving_folder
from asrkit.errors import AsrkitError, ConfigError, ModelError
from asrkit.layers import uninitialized
from asrkit.models import CUSTOM, Spec, SpeechModel, as_trained, build_model, head_names
from asrkit.pretrained import ADAPTER_CONFIG, CONFIG, FAMILIES, Family, PublishedCheckpoint, StoredModel
from asrkit.store._folder import SETTINGS, assign_weights, checked_values, read_folder
from asrkit.store._hub import fetch_files, fetch_settings, is_hub_id
from asrkit.store._provenance import remember
from asrkit.text import Tokenizer


def load_model(
    source: str | os.PathLike[str],
    *,
    trust_code: bool = False,
    short_context: bool | None = None,
    language: str | None = None,
    task: str | None = None,
    attention_context: int | None = None,
) -> tuple[SpeechModel, Tokenizer]:
    """The model and the tokenizer of a model folder, a run folder, or a Hugging Face id or folder.

    The last four options are for the families that have them. Each is by default as the model was saved.

    Args:
        trust_code: Allow importing the user's classes that the folder names.
        short_context: Attend to each utterance's own length, not to 30 s. It needs fine-tuning that way.
        language: A code such as "en", or "auto" to detect each utterance's. For MMS, the adapter: "tur".
        task: "transcribe", or "translate" into English.
        attention_context: Frames on each side that a FastConformer attends to, or 0 for all.
    """
    stored = read_model(
        source,
        trust_code=trust_code,
        short_context=short_context,
        language=language,
        task=task,
        attention_context=attention_context,
    )
    return build_stored(stored, source), stored.tokenizer


def build_stored(stored: StoredModel, source: object, **options: Any) -> SpeechModel:
    """The model with its weights. `options` are those of `build_model`."""
    with uninitialized():
        model = build_model(stored.spec, **options)
    model.longest_seconds, model.encoder.family = stored.longest_seconds, stored.family
    remember(model, stored.provenance)
    assign_weights(model, stored.weights, source)
    return model


def read_model(source: str | os.PathLike[str], *, trust_code: bool = False, **options: Any) -> StoredModel:
    """A model that is not built yet. `options` that are not `None` go to the families that own them."""
    stored, options = _find_and_read(os.fspath(source), options)
    custom = [str(part.get("path")) for part in stored.spec.values() if part["type"] == CUSTOM]
    if custom and not trust_code:
        raise ModelError(
            f"{source} names the class {' and '.join(custom)}, and importing it runs its code. If you trust "
            "it, pass --trust-code (in Python, trust_code=True; in a config, trust_code: true)."
        )
    weights = checked_values(stored.weights, source)
    spec = _with_options(as_trained(stored.spec), source, options)
    return dataclasses.replace(stored, spec=spec, weights=weights)


def _with_options(spec: Spec, source: object, options: Mapping[str, Any]) -> Spec:
    waiting = {name: value for name, value in options.items() if value is not None}
    for family in FAMILIES.values():
        if own := {name: waiting.pop(name) for name in family.options if name in waiting}:
            spec = family.with_options(spec, source, own)
    if waiting:
        raise ConfigError(f"No model has the option {min(waiting)}. Leave it out.")
    return spec


def model_folder(source: str | os.PathLike[str]) -> Path | None:
    """`source` if it is a model folder, or its `model/` if it is a run folder."""
    path = Path(source).expanduser()
    return next((x for x in (path, surviving_folder(path / "model")) if (x / SETTINGS).is_file()), None)


def _find_and_read(source: str, options: dict[str, Any]) -> tuple[StoredModel, dict[str, Any]]:
    """The model, and the options that reading it has not used up."""
    if folder := model_folder(source):
        return read_folder(folder), options
    path = Path(source).expanduser()
    if (path / "config.yaml").is_file() and not _is_published(path):
        raise ModelError(f"The run in {path} has no model/ yet. It appears at the first evaluation.")
    if checkpoint := _find_published(source):
        if name := checkpoint.base_name():
            checkpoint.base = _find_base(name, source)
        family = _family_of(checkpoint)
        if family.has_weights_by_language(checkpoint):
            checkpoint.language, options = options.get("language"), options | {"language": None}
        return _read_published(checkpoint, family), options
    state = f"It holds neither {SETTINGS} nor {CONFIG}" if path.is_dir() else "There is no such folder"
    example = f"{source}@main" if is_hub_id(f"{source}@main") else "openai/whisper-tiny"
    raise ModelError(
        f"{source} is not a model folder or a run folder. {state}. Check the path, or give a Hugging Face id "
        f"such as {example}."
    )


def _is_published(path: Path) -> bool:
    return (path / CONFIG).is_file() or (path / ADAPTER_CONFIG).is_file()


def _find_published(source: str) -> PublishedCheckpoint | None:
    if _is_published(path := Path(source).expanduser()):
        return PublishedCheckpoint(path)
    if not is_hub_id(source):
        return None
    folder = fetch_settings(source)
    return PublishedCheckpoint(folder, source, functools.partial(fetch_files, source, folder))


def _find_base(name: str, source: str) -> PublishedCheckpoint:
    log.info("%s is an adapter for %s.", source, name)
    base = _find_published(name)
    if base is None or base.has(ADAPTER_CONFIG):
        fault = "is neither a checkpoint here nor a Hugging Face id" if base is None else "has an adapter too"
        raise ModelError(
            f"{source} holds an adapter for {name!r}, which {fault}. Correct base_model_name_or_path in "
            f"{ADAPTER_CONFIG}, or copy that model's files beside it."
        )
    return base


def _family_of(checkpoint: PublishedCheckpoint) -> Family:
    kind = str(checkpoint.config.get("model_type"))
    families = {key: each for each in FAMILIES.values() for key in each.model_types or [each.name]}
    if kind not in families:
        titles = sorted({family.title for family in FAMILIES.values()}, key=str.lower)
        raise ModelError(
            f"{checkpoint.name} has the model_type {kind!r}, an architecture that asrkit cannot import. "
            f"It imports: {', '.join(titles)}."
        )
    return families[kind]


def _read_published(checkpoint: PublishedCheckpoint, family: Family) -> StoredModel:
    try:
        stored = family.read(checkpoint)
    except AsrkitError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        cause = f"its settings lack {error}" if isinstance(error, KeyError) else str(error)
        raise ModelError(
            f"{checkpoint.name} cannot be imported: {cause}. Copy or download it again."
        ) from error
    sizes = {stored.spec[name]["vocab_size"] for name in head_names(stored.spec)}
    if other_sizes := sizes - {stored.tokenizer.vocab_size}:
        raise ModelError(
            f"The tokenizer of {checkpoint.name} has {stored.tokenizer.vocab_size} tokens, but the model has "
            f"{min(other_sizes)}. Use the tokenizer that it was trained with."
        )
    exported = checkpoint.config.get("asrkit", {})  # What asrkit's own exports add.
    on_hub = {"name": checkpoint.name.partition("@")[0], "revision": checkpoint.revision}
    return dataclasses.replace(
        stored,
        longest_seconds=exported.get("longest_seconds"),
        family=exported.get("family", family.name),
        provenance=(exported.get("provenance") or {}) | (on_hub if checkpoint.revision else {}) or None,
    )
