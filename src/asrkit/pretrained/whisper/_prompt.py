"""What Whisper's decoder reads before the text, what it may not write, and how widely it searches."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from asrkit.layers import one_of

AUTO = "auto"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Prompt:
    """The control tokens between `start` and the text, and the tokens that a search may not choose.

    Attributes:
        languages, tasks: Ids by name. Both are empty for an English-only model, whose prompt has neither.
        language: One of `languages`, or "auto" for the one that the model finds likeliest for each utterance.
        task: One of `tasks`.
        no_timestamps: The id that closes the prompt.
        suppressed, suppressed_first: Ids that are ruled out everywhere, and as the first label.
        no_speech: The id that follows `start` where nothing is said, if the model can be trusted on that.
        first_timestamp: The id of <|0.00|>, if the model can be trusted to write timestamps.
        alignment_heads: `[layer, head]` of each cross-attention head that follows the speech, if known.
        beam: The width of a search that asks for none.
    """

    no_timestamps: int
    languages: Mapping[str, int] = dataclasses.field(default_factory=dict)
    tasks: Mapping[str, int] = dataclasses.field(default_factory=dict)
    language: str = AUTO
    task: str = "transcribe"
    suppressed: Sequence[int] = ()
    suppressed_first: Sequence[int] = ()
    no_speech: int | None = None
    first_timestamp: int | None = None
    alignment_heads: Sequence[Sequence[int]] = ()
    beam: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.beam, int) or self.beam < 1:
            raise ValueError(f"beam must be a whole number from 1 up, not {self.beam!r}")
        if self.languages:
            one_of("language", self.language, (AUTO, *self.languages))
            one_of("task", self.task, tuple(self.tasks))

    @property
    def length(self) -> int:
        return 3 if self.languages else 1

    def still_suppressed(self, sequences: Iterable[Sequence[int]]) -> dict[str, list[int]]:
        """The two lists of suppressed ids, without any that would rule out one of these sequences."""
        used, used_first = set[int](), set[int]()
        for ids in sequences:
            used.update(ids)
            used_first.add(ids[0])
        return {
            "suppressed": [index for index in self.suppressed if index not in used],
            "suppressed_first": [index for index in self.suppressed_first if index not in used_first],
        }
