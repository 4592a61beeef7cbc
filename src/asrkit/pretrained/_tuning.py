"""What a family is told, and what it answers, when a run's settings are chosen."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple


class Languages(NamedTuple):
    """Those of one corpus.

    Attributes:
        named: Those that its rows name, with "" if some name none.
        heard: The one that the model hears in a sample, if it was asked.
    """

    named: frozenset[str]
    heard: str | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Situation:
    """The run that a family advises on.

    Attributes:
        languages: For each training corpus.
        new_heads: The heads that are trained from nothing.
        settled: By dotted key, what the user has stated and what has been chosen. Advice on those is dropped.
    """

    parameters: int
    languages: tuple[Languages, ...]
    new_heads: tuple[str, ...]
    uses_lora: bool
    adds_tokens: bool
    gpus: int
    settled: Mapping[str, Any]

    @property
    def is_large(self) -> bool:
        return self.parameters > 300e6


class Advice(NamedTuple):
    """Values by dotted key, and a reason that holds for each of them."""

    settings: Mapping[str, Any]
    reason: str
