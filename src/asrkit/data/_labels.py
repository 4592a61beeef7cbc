"""How the transcripts in a row of a batch become its labels."""

from collections.abc import Sequence
from typing import NamedTuple

from asrkit.text import Tokenizer


class Spoken(NamedTuple):
    """One utterance of a row: its text, and its place in the row's audio, in seconds."""

    text: str
    start: float
    end: float


class LabelFormat:
    """By default, the texts' tokens and nothing else. A head that reads control tokens has its own."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self._pieces = tokenizer, tokenizer.piece_bytes()
        self._space = [self._pieces.index(b" ")] if b" " in self._pieces else []

    def control_labels(self, language: str) -> int:
        """The most that an utterance in this language adds to its text's labels."""
        return 0

    def __call__(self, row: Sequence[Spoken], language: str, seed: int) -> list[int]:
        """`language` is "" if it is not known, and `seed` is for whatever is drawn for the row."""
        labels: list[int] = []
        for utterance in row:
            tokens = self.tokenizer.encode(utterance.text)
            if labels and tokens and not self._pieces[tokens[0]].startswith(b" "):
                labels += self._space
            labels += tokens
        return labels
