"""The record of an entry that cannot be used, which shards store beside their utterances."""

import unicodedata
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Problem:
    """An entry that cannot be used, and why.

    Attributes:
        place: The file and line that list it.
        intended: Its file says to skip it. It is reported, but is not held against the limit.
    """

    id: str
    reason: str
    place: str = ""
    intended: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "id", fold(self.id))


def fold(text: str) -> str:
    """NFC, with each run of white space as one space."""
    if not text.isascii():
        # File names that are not UTF-8 arrive with surrogates, which could not be stored or printed.
        text = unicodedata.normalize("NFC", text.encode(errors="backslashreplace").decode())
    return " ".join(text.split())
