"""All that `resolve` knows of the corpora, the model to start from and the devices."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

from asrkit.models import Spec
from asrkit.pretrained import Languages


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit:
    """How well the model to start from suits a corpus.

    Attributes:
        lost_letter_share: Of the characters, the letters that its vocabulary cannot spell.
        lost_marks: The punctuation and the symbols that it cannot spell.
        writes_marks: Whether it can spell a full stop.
        cer: Its median error on a sample, if it was tried.
    """

    tokens_per_character: float
    lost_letter_share: float
    lost_marks: frozenset[str] = frozenset()
    writes_marks: bool = True
    cer: float | None = None

    @property
    def is_spelled_in_bytes(self) -> bool:
        return self.tokens_per_character > 1.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusFacts:
    """One training corpus.

    Attributes:
        has_one_case: Whether most transcripts are all in capitals, or all in small letters.
        unit: The error rate that suits its script.
    """

    utterances: int
    seconds: float
    characters_per_second: float
    has_one_case: bool
    unit: Literal["wer", "cer"]
    languages: Languages
    fit: Fit | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class StartFacts:
    """The model to start from.

    Attributes:
        family: Its published family, if it is of one.
        learnable: The size of each weight that can learn, by its name.
        writes_both_cases: Whether its vocabulary has capitals and small letters.
        decoding_seconds: What it takes for an utterance here, if it was tried.
    """

    spec: Spec
    family: str | None
    parameters: int
    learnable: Mapping[str, int]
    frame_seconds: float
    decodes: bool
    writes_both_cases: bool
    decoding_seconds: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceFacts:
    """The devices of all workers.

    Attributes:
        gpus: 0 if the run is on CPUs.
        memory_bytes: Of the smallest device, if that can be told.
    """

    gpus: int
    has_bfloat16: bool
    memory_bytes: int | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Costs:
    """Seconds on this machine, which only `train.minutes` needs.

    Attributes:
        spent: Since the clock began.
        start: What the trainer takes before its first update, evaluation aside.
        evaluation: One pass over the dev corpora.
        once: What frozen blocks take to hear the corpora, if their output is kept.
    """

    spent: float
    start: float
    update: float
    evaluation: float
    updates_in_epoch: int
    once: float = 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Facts:
    """The facts.

    Attributes:
        labelled: Whether the objective reads transcripts.
        given_model: Whether the model comes from Python, and if so, whether it has been trained.
    """

    corpora: tuple[CorpusFacts, ...]
    devices: DeviceFacts
    start: StartFacts | None = None
    labelled: bool = True
    given_model: Literal["no", "new", "trained"] = "no"
    costs: Costs | None = None

    @property
    def seconds(self) -> float:
        return sum(corpus.seconds for corpus in self.corpora)

    @property
    def hours(self) -> float:
        return self.seconds / 3600

    @property
    def utterances(self) -> int:
        return sum(corpus.utterances for corpus in self.corpora)

    @property
    def characters_per_second(self) -> float:
        """In the corpus that has the most."""
        return max(corpus.characters_per_second for corpus in self.corpora)
