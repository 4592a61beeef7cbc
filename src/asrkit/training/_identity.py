"""What makes a run the same run: for a resume, and among workers."""

import os
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from asrkit._console import log
from asrkit.config import Config, differences, leaves
from asrkit.data import Shards
from asrkit.errors import RunError

_DEFINING = (
    *("model", "tokenizer", "init_from", "seed", "optimizer.name", "data.train", "data.dev"),
    *("finetune.lora", "finetune.freeze", "finetune.short_context", "finetune.language", "finetune.task"),
    *("finetune.keep_style", "finetune.sentence_style", "finetune.timestamp_share", "data.dev_share"),
    "objective",
    "python",
)
_PLANNING = (
    *("train.batch_seconds", "augment.speeds", "data.buckets", "data.join_seconds"),
    *("data.min_seconds", "data.max_seconds", "data.max_target_length"),
)
_LOCAL = ("run_dir", "cluster", "devices", "data.cache_dir", "callbacks")


def identify(
    config: Config, train: Sequence[Shards], dev: Sequence[Shards], given: Mapping[str, str]
) -> dict[str, Any]:
    """The settings, and the corpora by their content, so that moving them changes nothing."""
    contents = {
        name: [f"{len(each)} utterances, content {each.content_hash[:12]}" for each in corpora]
        for name, corpora in (("train", train), ("dev", dev))
    }
    return {"config": config.model_dump(mode="json"), "corpora": contents, "python": dict(given)}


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
    return settings | {
        "python": {name: identity.get("python", {}).get(name) for name in ("model", "objective")}
    }


def _start_has_moved(stored: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    """Whether two configs name the same `init_from`, before and after it or the whole project moved."""
    old, new = stored["init_from"], current["init_from"]
    if old is None or new is None or not os.path.isabs(old):
        return False
    together = os.path.relpath(old, stored["run_dir"]) == os.path.relpath(new, current["run_dir"])
    return together or (not os.path.exists(old) and os.path.basename(old) == os.path.basename(new))


def _refusal(run_dir: object, changes: Mapping[str, tuple[Any, Any]]) -> RunError:
    lines = [f"{key}: {old} -> {new}" for key, (old, new) in changes.items()]
    return RunError(
        "\n  ".join([f"{run_dir} holds a different run, so it cannot be resumed:", *lines])
        + f"\nChoose a new run_dir; to start there from this run's weights, also set init_from={run_dir}."
    )


def check_same_model(stored: Mapping[str, Any], current: Mapping[str, Any], run_dir: object) -> None:
    """Refuse a model from Python whose spec is not the checkpoint's. Its classes may have moved."""
    changes = differences(stored, current).items()
    if refused := {f"model.{key}": pair for key, pair in changes if key.partition(".")[2] != "path"}:
        raise _refusal(run_dir, refused)


def weights_digest(weights: Mapping[str, np.ndarray]) -> str:
    digest = 0
    for name in sorted(weights):
        digest = zlib.crc32(np.ascontiguousarray(weights[name]).data, digest)
    return f"{digest:08x}"


def check_resume(stored: Mapping[str, Any], current: Mapping[str, Any]) -> bool:
    """Refuse a different run, and log harmless changes. Returns whether the batch plan has changed."""
    changes = differences(_comparable(stored), _comparable(current))
    refused = {key: pair for key, pair in changes.items() if _under(key, _DEFINING)}
    if _start_has_moved(stored["config"], current["config"]):
        refused.pop("init_from", None)
    if refused:
        raise _refusal(current["config"]["run_dir"], refused)
    if len({each.get("start") for each in (stored, current)} - {None}) > 1:
        raise RunError(
            f"The weights of {current['config']['init_from']} have changed since this run began, and the run "
            "needs them as they were, for finetune.interpolation or distillation_weight. Restore them."
        )
    if changes:
        lines = (f"{key}: {old} -> {new}" for key, (old, new) in changes.items())
        log.info("Settings changed since the checkpoint: %s", "; ".join(lines))
    return any(_under(key, _PLANNING) for key in changes)


def shared_settings(config: Config) -> dict[str, str]:
    """The settings that all workers must share, by dotted key. Corpora are compared later, by content."""
    settings = config.model_dump(mode="json")
    for corpus in (*settings["data"]["train"], *settings["data"]["dev"]):
        del corpus["path"]
    return {key: str(value) for key, value in leaves(settings).items() if not _under(key, _LOCAL)}
