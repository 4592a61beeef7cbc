"""What earlier releases stored in a run folder, brought up to date as plain data."""

import re
from typing import Any

from asrkit.config import by_key

VERSION = 3

# Settings that a stored run may lack, with the values under which it was trained. They never change.
_BEFORE_VERSION_3: dict[str, dict[str, Any]] = {
    "data": {"dev_share": None, "join_seconds": None, "screen": False},
    "tokenizer": {"language": None, "add": [], "add_missing": False},
    "model": {"heads": {}},
    "optimizer": {"options": {}, "schedule_options": {}, "decay_share": 0.2},
    "train": {"max_epochs": None, "minutes": None, "tf32": True},
    "finetune": {
        "cache_frozen": False,
        "layer_decay": 1.0,
        "sentence_style": False,
        "interpolation": [0.0],
        "interpolation_multipliers": {},
        "distillation_weight": 0.0,
        "timestamp_share": 0.0,
        "corpus_languages": [],
    },
}
_CORPUS = re.compile(r"(\d+) utterances, content (\w+)")


def migrate_checkpoint(record: dict[str, Any]) -> dict[str, Any]:
    """The content of a checkpoint.json, at `VERSION`."""
    if record["version"] < 3:
        record = record | {"version": 3, "identity": _with_stated_and_resolved(record["identity"])}
    return record


def _with_stated_and_resolved(identity: dict[str, Any]) -> dict[str, Any]:
    """Versions 1 and 2 hold every setting and not who set it, so each counts as stated and as resolved."""
    config = {"objective": None} | identity["config"]
    stated = by_key(config)
    config |= {name: lacking | config[name] for name, lacking in _BEFORE_VERSION_3.items()}
    data = config["data"]
    if data["dev_share"]:  # It held out of the first corpus alone.
        data["dev_share"] = [data["dev_share"]] + [0.0] * (len(data["train"]) - 1)
    return {
        "stated": stated,
        "config": config,
        "choices": [],
        "changes": [],
        "corpora": {name: list(map(_corpus, own)) for name, own in identity["corpora"].items()},
        "start": identity.get("start"),
        "python": identity.get("python", {}),
    }


def _corpus(description: str) -> dict[str, Any]:
    match = _CORPUS.fullmatch(description)
    if match is None:
        raise ValueError(f"{description!r} describes no corpus")
    return {"utterances": int(match[1]), "content": match[2], "as_read_today": False}


def is_released_config_file(content: bytes) -> bool:
    """Whether it has the form in which versions 1 and 2 wrote config.yaml: every setting, and no comment."""
    sections = b"\nasserts: ", b"\nfinetune:\n", b"\ncluster:\n", b"\n  stall_limit_seconds: "
    is_complete = content.startswith(b"run_dir: ") and all(section in content for section in sections)
    return is_complete and not re.search(rb"^[^'\"\n]*(^|\s)#", content, re.MULTILINE)
