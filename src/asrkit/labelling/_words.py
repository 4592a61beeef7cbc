"""What was heard and what was written, as words or, in a script without spaces, as characters."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rapidfuzz.distance import Levenshtein

from asrkit.text import MARKER, is_unspaced, scoring_normalizer, write_numbers

if TYPE_CHECKING:
    from asrkit.inference import Word

_normalize = scoring_normalizer("default")


@dataclass(frozen=True, slots=True)
class Written:
    """A word with its punctuation and the white space after it. `key` is its letters, folded."""

    text: str
    key: str


@dataclass(frozen=True, slots=True)
class Heard(Written):
    """A teacher's word. Those that were timed only together, as a token's characters are, share times."""

    start: float
    end: float
    confidence: float
    joined: bool  # Whether it shares them with the word before it.
    starts_turn: bool = False
    language: str | None = None


def agreement(written: str, heard: str, language: str | None = None) -> float:
    """One less the edit distance of the letters, as a share of the longer text.

    Case, punctuation and spaces do not count, nor does it whether English numbers are in words or digits.
    """
    folded = list(map(scoring_normalizer("default", language=language), (written, heard)))
    # That leaves a lone 1 in letters, though not in 15.
    in_digits = [re.sub(r"\bone\b", "1", write_numbers(text)) for text in folded]
    return max(
        Levenshtein.normalized_similarity(first.replace(" ", ""), second.replace(" ", ""))
        for first, second in (folded, in_digits)
    )


def split_words(text: str) -> list[Written]:
    """Every character of `text`, in order. Signs that stand alone join a word."""
    words: list[Written] = []
    opening = ""
    for part in _parts(text):
        if key := _normalize(part).replace(" ", ""):
            words.append(Written(opening + part, key))
            opening = ""
        elif words and not opening and not words[-1].text.endswith("\n"):
            words[-1] = Written(words[-1].text + part, words[-1].key)
        else:
            opening += part
    if words and opening:
        words[-1] = Written(words[-1].text + opening, words[-1].key)
    return words


def _parts(text: str) -> Iterator[str]:
    for word in re.findall(r"\S+\s*", text):
        start = 0
        for place in range(1, len(word)) if not word.isascii() else ():
            if word[place].isalnum() and (
                is_unspaced(word[place]) or any(map(is_unspaced, word[start:place]))
            ):
                yield word[start:place]
                start = place
        yield word[start:]


def heard_words(words: Sequence["Word"]) -> list[Heard]:
    spaces = ["" if word.attached else " " for word in words[1:]] + [" "]
    heard: list[Heard] = []
    starts_turn = False
    for word, space in zip(words, spaces, strict=False):
        parts, starts_turn = split_words(word.text + space), starts_turn or word.starts_turn
        if not parts and heard and not MARKER.fullmatch(word.text):  # A sign, such as French "?".
            heard[-1] = dataclasses.replace(heard[-1], text=heard[-1].text + word.text + space)
        for index, part in enumerate(parts):
            start, end = word.start or 0.0, word.end or 0.0
            heard.append(Heard(part.text, part.key, start, end, word.confidence, index > 0, starts_turn))
            starts_turn = False
    return heard
