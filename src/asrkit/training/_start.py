"""`init_from`: the model that a run starts from, which is known by its weights and not by its path."""

import os
from typing import Any

from asrkit._console import log
from asrkit.config import Config
from asrkit.errors import ConfigError, ModelError
from asrkit.models import SpeechModel
from asrkit.pretrained import StoredModel
from asrkit.run import Identity, different_run
from asrkit.store import build_stored, read_model, weights_digest
from asrkit.text import Tokenizer


def start_options(config: Config) -> dict[str, Any]:
    settings = config.finetune
    return settings.prompt_options | settings.learned_options | {"beam": settings.beam}


def read_start(config: Config) -> StoredModel | None:
    """`init_from`, with the options that the run trains it under."""
    options = start_options(config)
    if config.init_from is not None:
        return read_model(config.init_from, trust_code=config.trust_code, **options)
    if unused := [name for name, value in options.items() if value is not None]:
        raise ConfigError(
            f"finetune.{min(unused)} is an option of a model to start from. Set init_from, or drop it."
        )
    return None


def read_original(config: Config, *, beam: int | None = None) -> StoredModel:
    """`init_from` as it is, in the run's language and task, but with no option that it has yet to learn."""
    options = config.finetune.prompt_options
    return read_model(str(config.init_from), trust_code=config.trust_code, beam=beam, **options)


def load_original(config: Config) -> tuple[SpeechModel, Tokenizer]:
    original = read_original(config)
    return build_stored(original, config.init_from), original.tokenizer


def needs_original(config: Config) -> bool:
    """Whether the run goes on needing `init_from` after its first update."""
    return any(config.finetune.interpolation) or bool(config.finetune.distillation_weight)


def check_same_start(stored: Identity, config: Config) -> None:
    """Refuse to resume under another model's name. One that is gone, and is not needed, may stay gone."""
    old, new = stored.config.init_from, config.init_from
    if old is None or new is None:
        return
    if stored.start is None:
        if old != new and not _has_moved(stored.config, config):
            raise different_run(config, {"init_from": (old, new)})
        return
    try:
        digest = weights_digest(read_original(config).weights)
    except ModelError as error:
        if old != new or needs_original(config):
            raise
        log.info("The run goes on without init_from, which it has no more need of. %s", error)
        return
    if digest != stored.start:
        pair = f"{old}, with the weights {stored.start}", f"{new}, whose weights have changed to {digest}"
        raise different_run(config, {"init_from": pair})


def _has_moved(stored: Config, config: Config) -> bool:
    """All that can be told of a released run with no digest: that the path looks like a move."""
    old, new = str(stored.init_from), str(config.init_from)
    together = os.path.relpath(old, stored.run_dir) == os.path.relpath(new, config.run_dir)
    renamed_above = not os.path.exists(old) and os.path.basename(old) == os.path.basename(new)
    return os.path.isabs(old) and (together or renamed_above)
