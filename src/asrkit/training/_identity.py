"""What makes a run the same run: for a resume, and among workers."""

from collections.abc import Mapping, Sequence
from typing import Any

from asrkit._console import log
from asrkit.config import Config, differences
from asrkit.data import Shards
from asrkit.errors import RunError

_DEFINING = (
    *("model", "tokenizer", "init_from", "seed", "optimizer.name", "data.train", "data.dev"),
    *("finetune.lora", "finetune.freeze", "finetune.short_context", "finetune.language", "finetune.task"),
    "finetune.keep_style",
)
_PLANNING = (
    *("train.batch_seconds", "augment.speeds", "data.buckets"),
    *("data.min_seconds", "data.max_seconds", "data.max_target_length"),
)
_LOCAL = ("run_dir", "cluster", "devices", "data.cache_dir")


def identify(config: Config, train: Sequence[Shards], dev: Sequence[Shards]) -> dict[str, Any]:
    """The settings, and the corpora by their content, so that moving them changes nothing."""
    contents = {
        name: [f"{len(each)} utterances, content {each.content_hash[:12]}" for each in corpora]
        for name, corpora in (("train", train), ("dev", dev))
    }
    return {"config": config.model_dump(mode="json"), "corpora": contents}


def _under(key: str, prefixes: Sequence[str]) -> bool:
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def _comparable(identity: Mapping[str, Any]) -> dict[str, Any]:
    # Validated again, so that a setting newer than the checkpoint has its default on both sides.
    settings = Config.model_validate(identity["config"]).model_dump(mode="json")
    for name, contents in identity["corpora"].items():
        weights = [corpus["weight"] for corpus in settings["data"][name]]
        settings["data"][name] = [
            c if w is None else f"{c}, weight {w}" for c, w in zip(contents, weights, strict=True)
        ]
    return settings


def check_resume(stored: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    """Refuse a different run, and log harmless changes. Returns whether the batch plan has changed."""
    changes = differences(_comparable(stored), _comparable(current))
    lines = {key: f"{key}: {old} -> {new}" for key, (old, new) in changes.items()}
    if refused := [line for key, line in lines.items() if _under(key, _DEFINING)]:
        run_dir = current["config"]["run_dir"]
        raise RunError(
            "\n  ".join([f"{run_dir} holds a different run, so it cannot be resumed:", *refused])
            + f"\nChoose a new run_dir; to start there from this run's weights, also set init_from={run_dir}."
        )
    if lines:
        log.info("Settings changed since the checkpoint: %s", "; ".join(lines.values()))
    return any(_under(key, _PLANNING) for key in changes)


def shared_settings(config: Config) -> dict[str, str]:
    """The settings that all workers must share, by dotted key. Corpora are compared later, by content."""
    settings = config.model_dump(mode="json")
    for corpus in (*settings["data"]["train"], *settings["data"]["dev"]):
        del corpus["path"]

    def leaves(value: Any, key: str) -> dict[str, str]:
        if not isinstance(value, dict):
            return {} if _under(key, _LOCAL) else {key: str(value)}
        inner = (leaves(item, f"{key}.{name}".lstrip(".")) for name, item in value.items())
        return {key: text for found in inner for key, text in found.items()}

    return leaves(settings, "")
