"""How likely a spelling is, for a word that a language model lacks."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache

from asrkit.text._token_text import CACHED_STEPS

EDGE = " "  # It stands before a word's first letter, and after its last.
_ORDER, _DISCOUNT = 5, 0.8
_MOST_WORDS = 10_000  # More take longer to count, and hardly spell better.


class SpellingModel:
    """An interpolated Kneser-Ney model of the letters in `words`.

    Each word counts once, since an unknown word resembles the rare ones more than the common ones.
    """

    def __init__(self, words: Sequence[str]) -> None:
        self._following = defaultdict[str, Counter[str]](Counter)
        for word in words[:: math.ceil(len(words) / _MOST_WORDS)]:
            padded = EDGE * (_ORDER - 1) + word + EDGE
            for end in range(_ORDER - 1, len(padded)):
                self._count(padded[end - _ORDER + 1 : end], padded[end])
        self._letter = lru_cache(CACHED_STEPS)(self._letter_probability)

    def _count(self, context: str, letter: str) -> None:
        """A shorter context counts only the different letters that come before it."""
        self._following[context][letter] += 1
        if context and self._following[context][letter] == 1:
            self._count(context[1:], letter)

    def _letter_probability(self, context: str, letter: str) -> float:
        # All the letters that no word has share one place in the alphabet.
        lower = self._letter(context[1:], letter) if context else 1 / (len(self._following[""]) + 1)
        if not (counts := self._following.get(context)):
            return lower
        return (max(counts[letter] - _DISCOUNT, 0) + _DISCOUNT * len(counts) * lower) / counts.total()

    def log_probability(self, beginning: str) -> float:
        """That a word begins so. For a whole word, end it with `EDGE`."""
        padded = EDGE * (_ORDER - 1) + beginning
        return sum(
            math.log(self._letter(padded[start : start + _ORDER - 1], letter))
            for start, letter in enumerate(beginning)
        )
