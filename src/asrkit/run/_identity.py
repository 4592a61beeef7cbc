"""What makes a run the same run: for a resume, and among workers."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from asrkit.config import (
    PATHS,
    Config,
    Mark,
    Stated,
    by_key,
    differences,
    is_marked,
    make_config,
    spelled_out,
)
from asrkit.errors import RunError

Changes = dict[str, tuple[Any, Any]]


class CorpusRecord(NamedTuple):
    """A corpus by its content, so that moving it changes nothing.

    Attributes:
        content: The start of its shards' `content_hash`.
        as_read_today: Whether the readers that listed it are those of this release.
    """

    utterances: int
    content: str
    as_read_today: bool = True

    def __str__(self) -> str:
        return f"{self.utterances} utterances, content {self.content}"


@dataclasses.dataclass(frozen=True)
class Identity:
    """Every checkpoint holds it.

    Attributes:
        stated: What the user has set, over all starts.
        config: Every setting, as it was resolved at the first start and has been changed since.
        choices: The `settings` and the `reason` of each choice.
        changes: The `key`, the `old` and the `new` value of each change, and the updates done `at_step`.
        corpora: Under "train" and "dev".
        start: A digest of the weights of `init_from`. Released runs that did not need them have none.
        python: What was given in Python, as "model" and "objective", and must be given again.
    """

    stated: Stated
    config: Config
    choices: list[dict[str, Any]]
    changes: list[dict[str, Any]]
    corpora: dict[str, list[CorpusRecord]]
    start: str | None
    python: dict[str, str]

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {
            "stated": dict(self.stated.values),
            "config": self.config.model_dump(mode="json"),
            "corpora": {name: [each._asdict() for each in own] for name, own in self.corpora.items()},
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        parsed = {
            "stated": Stated(data["stated"]),
            "config": spelled_out(make_config({}, data["config"])),
            "corpora": {
                name: [CorpusRecord(**each) for each in own] for name, own in data["corpora"].items()
            },
        }
        return cls(**{**data, **parsed})

    def restated(self, stated: Stated, python: Mapping[str, str], step: int) -> Self:
        """This run with the newly stated settings laid over its own. Refuses those of another run."""
        known = self.stated.values
        new = {key: x for key, x in stated.values.items() if key not in known or known[key] != x}
        new.pop("train.minutes", None)  # It was turned into updates when the run began.
        plain = by_key(make_config(stated.values).model_dump(mode="json"))
        local = {key: value for key, value in plain.items() if is_marked(key, Mark.LOCAL)}
        config = spelled_out(make_config(new | local, self.config.model_dump(mode="json")))

        changes = differences(_comparable(self.config), _comparable(config))
        refused = {key: pair for key, pair in changes.items() if _defines_run(key)}
        if refused := refused | differences({"python": self.python}, {"python": python}):
            raise different_run(config, refused)
        added = [{"at_step": step, "key": key, "old": old, "new": x} for key, (old, x) in changes.items()]
        return dataclasses.replace(
            self, stated=Stated({**known, **new}), config=config, changes=[*self.changes, *added]
        )


def _comparable(config: Config) -> dict[str, Any]:
    """The settings by dotted key, less the local ones. Inputs are compared by content, and not by place."""
    settings = by_key(config.model_dump(mode="json"))
    return {key: value for key, value in settings.items() if not is_marked(key, Mark.LOCAL)} | {
        "init_from": config.init_from and "a model",
        "data.train": [f"a corpus of weight {corpus.weight or 'auto'}" for corpus in config.data.train],
        "data.dev": ["a corpus"] * len(config.data.dev),
        "data.dev.guard": [corpus.guard for corpus in config.data.dev],
    }


def _defines_run(key: str) -> bool:
    return key in ("init_from", "data.train", "data.dev") or is_marked(key, Mark.DEFINES_RUN)


def different_run(config: Config, changes: Changes) -> RunError:
    lines = [f"{key}: {old} -> {new}" for key, (old, new) in changes.items()]
    fix = (
        f"Choose a new run_dir; to start there from this run's weights, also set init_from={config.run_dir}."
    )
    return RunError(
        "\n  ".join([f"{config.run_dir} holds a different run, so it cannot be resumed:", *lines])
        + f"\n{fix}"
    )


def shared_settings(stated: Stated) -> dict[str, str]:
    """What all workers must state alike, by dotted key. Inputs are compared later, by content."""
    shared = {key: x for key, x in stated.values.items() if not is_marked(key, Mark.LOCAL)}
    shared.pop("init_from", None)
    for key in shared.keys() & {"data.train", "data.dev"}:
        entries = shared[key]
        shared[key] = [
            {k: x for k, x in each.items() if not is_marked(f"{key}.{k}", *PATHS)} for each in entries
        ]
    return {key: str(value) for key, value in shared.items()}
