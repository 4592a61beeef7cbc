"""What was heard and what was written, as words or, in a script without spaces, as characters."""

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rapidfuzz.distance import Levenshtein

from asrkit.text import MARKER, is_unspaced, scoring_normalizer, write_numbers

if TYPE_CHECKING:
    from asrkit.inference import Transcript

_normalize = scoring_normalizer("default")


@dataclass(frozen=True, slots=True)
class Written:
    """A word with its punctuation and the white space after it. `key` is its letters, folded."""

    text: str
    key: str


@dataclass(frozen=True, slots=True)
class Heard(Written):
    """A teacher's word. Those that it timed only together, such as a segment's, share their times."""

    start: float
    end: float
    confidence: float
    joined: bool  # Whether it shares them with the word before it.


def agreement(written: str, heard: str, language: str | None = None) -> float:
    """One less the edit distance of the letters, as a share of the longer text.

    Case, punctuation and spaces do not count, nor does it whether English numbers are in words or digits.
    """
    folded = list(map(scoring_normalizer("default", language=language), (written, heard)))
    # Whisper's rule leaves a lone 1 in letters, though not in 15.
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


def heard_words(transcript: "Transcript") -> list[Heard]:
    words = transcript.words
    spaces = ["" if word.attached else " " for word in words[1:]] + [" "]
    heard: list[Heard] = []
    for word, space, (start, end) in zip(words, spaces, _times(transcript), strict=False):
        parts = split_words(word.text + space)
        if not parts and heard and not MARKER.fullmatch(word.text):  # A sign, such as French "?".
            heard[-1] = dataclasses.replace(heard[-1], text=heard[-1].text + word.text + space)
        for index, part in enumerate(parts):
            is_untimed = word.start is None and bool(heard) and heard[-1].start == start
            heard.append(Heard(part.text, part.key, start, end, word.confidence, index > 0 or is_untimed))
    return heard


def _times(transcript: "Transcript") -> Iterator[tuple[float, float]]:
    """Each word's own times or, if it has none, its segment's."""
    if transcript.has_word_times:
        yield from ((word.start or 0.0, word.end or 0.0) for word in transcript.words)
        return
    words = iter(transcript.words)
    for segment in transcript.segments:
        letters = len("".join(segment.text.split()))
        while letters > 0:
            letters -= len(next(words).text)
            yield segment.start, segment.end
