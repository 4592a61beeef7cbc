"""What a run's model records of where it came from."""

import dataclasses
from typing import Any

import tensorflow as tf

from asrkit import __version__
from asrkit.config import Mark, by_key, is_marked
from asrkit.data import Shards
from asrkit.pretrained import StoredModel
from asrkit.run import Held
from asrkit.store import weights_digest, without_paths
from asrkit.training._task import Task


def with_provenance(model: StoredModel, task: Task, held: Held) -> StoredModel:
    """For `model/`."""
    provenance = provenance_of(task, held.step) | {
        "dev": held.scores,
        "weights": weights_digest(model.weights),
    }
    return dataclasses.replace(model, provenance=provenance)


def provenance_of(task: Task, step: int) -> dict[str, Any]:
    settings = by_key(task.config.model_dump(mode="json"))
    dev = [_corpus(shards, "dev") | {"scored_as": name} for name, shards in task.dev.corpora.items()]
    provenance = {
        "base": task.base,
        "corpora": [*(_corpus(shards, "train") for shards in task.train), *dev],
        "step": step,
        "versions": {"asrkit": __version__, "tensorflow": tf.__version__},
        "config": {key: value for key, value in settings.items() if not is_marked(key, Mark.LOCAL)},
    }
    return without_paths(provenance)


def _corpus(shards: Shards, role: str) -> dict[str, Any]:
    """The fingerprint is of its ids, transcripts and samples."""
    is_named = shards.source.lower().startswith(("librispeech:", "quickstart:"))
    return {
        "name": shards.source if is_named else without_paths(f"/{shards.source.rstrip('/')}"),
        "role": role,
        "utterances": len(shards),
        "hours": round(shards.seconds / 3600, 3),
        "fingerprint": shards.content_hash[:16],
    }
