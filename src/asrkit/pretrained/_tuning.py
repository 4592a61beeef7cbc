"""What a family is told, and what it answers, when `asrkit finetune` chooses a run's settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple


@dataclasses.dataclass(frozen=True, kw_only=True)
class Situation:
    """The model, the corpus and the machine.

    Attributes:
        parameters: The model's.
        longest_seconds: Of an utterance.
        languages: Those that rows name, with "" if some name none.
        heard_language: The one that the model hears in a sample of the corpus, if it says.
        needs_new_head: Whether the model cannot write the corpus's script, or has no head.
        adds_tokens: Whether the user extends its vocabulary.
    """

    parameters: int
    hours: float
    longest_seconds: float
    languages: frozenset[str]
    heard_language: str | None
    needs_new_head: bool
    adds_tokens: bool
    gpus: int

    @property
    def is_large(self) -> bool:
        return self.parameters > 300e6


class Advice(NamedTuple):
    """Values by dotted key, and why."""

    settings: Mapping[str, Any]
    reason: str
