"""A run's dev corpora: those that were given, and what is held out of training."""

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath

from asrkit._console import log
from asrkit.config import DataSettings
from asrkit.data import Shards, split_dev
from asrkit.errors import ConfigError, DataError
from asrkit.training._corpora import Corpora


@dataclasses.dataclass(frozen=True)
class Dev:
    """The corpora by name, held-out ones first, and by how much each guard may worsen."""

    corpora: dict[str, Shards]
    guards: dict[str, float]

    def __len__(self) -> int:
        return sum(map(len, self.corpora.values()))

    @property
    def scored(self) -> list[Shards]:
        return [shards for name, shards in self.corpora.items() if name not in self.guards]


def hold_out(corpora: Corpora, settings: DataSettings) -> tuple[list[Shards], Dev]:
    """What is left to train on, and the dev corpora."""
    train, held = [], []
    for shards, share in zip(corpora.train, settings.held_out_shares, strict=True):
        split = split_dev(shards, share) if share else None
        if split:
            log.info("%s", split.describe())
            held.append(split.dev)
        train.append(split.train if split else shards)
    guards = [None] * len(held) + [each.guard for each in settings.dev]
    if guards and None not in guards:
        raise ConfigError(
            "Every dev corpus is a guard, so none picks the best model. Add one, or set data.dev_share."
        )
    held_names = ["held_out"] if len(held) == 1 else [f"held_out_{n}" for n in range(1, len(held) + 1)]
    names = corpus_names([*held_names, *(each.path for each in settings.dev)])
    dev = dict(zip(names, [*held, *corpora.dev], strict=True))
    for shards in dev.values():
        if not any(text.strip() for text in shards.texts):
            raise DataError(
                f"data.dev: every transcript of {shards.source} is empty, so no error rate can be "
                "measured on it. Check which column holds the text, with `asrkit inspect`."
            )
    return train, Dev(dev, {name: x for name, x in zip(names, guards, strict=True) if x is not None})


def corpus_names(paths: Sequence[str]) -> list[str]:
    """Short names that tell corpora apart: their stems, with the folder or a number where those are alike."""
    names = [PurePath(path).stem for path in paths]
    if len(set(names)) < len(names):
        names = [f"{PurePath(path).parent.name}-{name}" for path, name in zip(paths, names, strict=True)]
    if len(set(names)) < len(names):
        names = [f"{name}-{number}" for number, name in enumerate(names, 1)]
    return names
