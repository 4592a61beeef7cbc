"""Bonuses that steer a beam search: their interface, a language model's, and a sum of several.

Scorers read the tokens' text with case folded and punctuation as spaces, so neither those nor the way that
words are cut into pieces change a finished hypothesis's total.
"""

import codecs
from bisect import bisect_left
from collections.abc import Hashable, Iterable
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from asrkit.errors import ConfigError
from asrkit.text._arpa import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from asrkit.text._equivalents import certain_beginning
from asrkit.text._ngram import NGramModel
from asrkit.text._spelling import EDGE, SpellingModel
from asrkit.text._token_text import (
    CACHED_STEPS,
    PAST_UTF8,
    check_finite,
    folded,
    folded_pieces,
    respelled,
    starts_letter,
    writable,
)
from asrkit.text._tokenizer import Tokenizer
from asrkit.text._writing import MARKER, is_unspaced

_UNKNOWN_CHARACTER_COST = -2.0  # In a model of characters, whose words say nothing of spelling.
_NON_JOINER = "\u200c".encode()
_WORD_BOUNDARIES = "<space>", "<sp>", "|", "▁", "_"  # What models of characters call the space.


class Scorer(Protocol):
    """Adds a natural-log bonus to a hypothesis, token by token. States are hashable and never modified."""

    def start(self) -> Hashable:
        """The state of the empty hypothesis."""

    def extend(self, state: Any, token: int) -> tuple[float, Hashable]:
        """The bonus for appending `token`, and the state after it."""

    def finish(self, state: Any) -> float:
        """The bonus for ending here."""


def _whole_characters(text: bytes) -> int:
    """The length of `text` without a last character that is not finished."""
    return codecs.utf_8_decode(text, "replace", False)[1]


_Words = tuple[tuple[str, ...], bytes]  # The last whole words, and the word being spelled.


class NGramScorer:
    """Adds `weight * log P(words) + word_bonus * len(words)`.

    A word is paid for from its first piece on, at the price of the likeliest word that begins so, and the
    difference is settled when it ends. So hypotheses in mid-word compete fairly with those between words.

    A word that the model lacks costs what "<unk>" does, and its spelling besides, by a model of the letters
    in the known words. So a likely word beats an unlikely one, and gluing words together does not pay.

    Text in a script without spaces is cut into the model's words, the longest first. So is any text,
    if all the model's words are single characters.

    Args:
        language: for its rules of case. By default, that of the tokenizer's normaliser.
    """

    def __init__(
        self,
        model: NGramModel,
        tokenizer: Tokenizer,
        *,
        weight: float = 0.5,
        word_bonus: float = 1.0,
        language: str | None = None,
    ) -> None:
        check_finite(weight=weight, word_bonus=word_bonus)
        self._model, self._weight, self._word_bonus = model, weight, word_bonus
        self._language = language = language or tokenizer.normalizer.language
        self._pieces = folded_pieces(tokenizer, language)
        self._forms: dict[bytes, list[str]] = {}  # b"the" may stand for both "the" and "The".
        for word in model.unigrams:
            if word not in (SENTENCE_START, SENTENCE_END, UNKNOWN_WORD):
                self._forms.setdefault(respelled(word, language).strip().encode(), []).append(word)
        letters = writable(self._pieces, language)
        if not any(spelling and letters.issuperset(spelling) for spelling in self._forms):
            raise ConfigError(
                "The model's vocabulary can spell none of the language model's words. "
                "Use a language model of the same language."
            )
        self._spellings = sorted(self._forms)
        self._unigrams = np.array(
            [max(map(model.unigrams.__getitem__, self._forms[s])) for s in self._spellings]
        )
        words = (word for word in model.unigrams if not MARKER.fullmatch(word))
        self._by_character = all(len(word) == 1 for word in words)
        boundaries = (word for word in _WORD_BOUNDARIES if self._by_character and word in model.unigrams)
        self._boundary = next(boundaries, None)
        self._cut = lru_cache(CACHED_STEPS)(self._cut_into_words)
        self._settle = lru_cache(CACHED_STEPS)(self._settled)
        self._estimate = lru_cache(CACHED_STEPS)(self._estimated)

    def _beginning_with(self, beginning: bytes) -> slice:
        return slice(*(bisect_left(self._spellings, key) for key in (beginning, beginning + PAST_UTF8)))

    def _cut_into_words(self, text: bytes, is_whole: bool) -> tuple[list[bytes], bytes]:
        """Text with no spaces, as the words that are certain, and the rest."""
        if text.isascii() and not self._by_character:
            return ([text], b"") if is_whole else ([], text)
        words = []
        while text and (is_whole or not len(self._unigrams[self._beginning_with(text)])):
            ends = self._word_ends(text)
            if is_whole:
                ends.append(len(text))
            elif not ends or _whole_characters(text) not in (len(text), ends[-1]):
                break
            end = max((end for end in ends if text[:end] in self._forms), default=ends[0])
            words.append(text[:end])
            text = text[end:]
        return words, text

    def _word_ends(self, text: bytes) -> list[int]:
        """The bytes inside `text` at which a word may end."""
        ends, end = [], 0
        for before, after in pairwise(text.decode(errors="surrogateescape")):
            end += len(before.encode(errors="surrogateescape"))
            is_complete = not "\udc80" <= before <= "\udcfe"  # A byte-level token may end inside a character.
            if is_complete and (self._by_character or is_unspaced(before) or is_unspaced(after)):
                ends.append(end)
        return ends

    def _after(self, history: tuple[str, ...], word: str) -> tuple[str, ...]:
        return (*history, word)[max(0, len(history) + 2 - self._model.order) :]

    @cached_property
    def _speller(self) -> SpellingModel:
        return SpellingModel([spelling.decode() for spelling in self._spellings])

    def _spelling_cost(self, beginning: bytes) -> float:
        if self._by_character:
            return _UNKNOWN_CHARACTER_COST * sum(map(starts_letter, beginning))
        return self._speller.log_probability(codecs.utf_8_decode(beginning, "replace", False)[0])

    def _settled(self, history: tuple[str, ...], spelling: bytes) -> tuple[float, tuple[str, ...]]:
        """A whole word's bonus, and the history after it."""
        if spelling not in self._forms:
            spelling = spelling.strip(b"'").removesuffix(_NON_JOINER)  # Quotes, and a mere hint at a shape.
        if not spelling:
            return 0.0, history
        forms = self._forms.get(spelling, [UNKNOWN_WORD])
        probability, word = max((self._model.log_probability(form, history), form) for form in forms)
        if word == UNKNOWN_WORD:
            probability += self._spelling_cost(spelling + EDGE.encode())
        return self._weight * probability + self._word_bonus, self._after(history, word)

    def _estimated(self, history: tuple[str, ...], beginning: bytes) -> float:
        """What an unfinished word has been paid so far."""
        if not beginning:
            return 0.0
        certain = certain_beginning(beginning.decode(errors="ignore")).encode()
        may_change = not beginning.isascii() and PAST_UTF8 not in beginning
        for spelling in beginning, beginning.lstrip(b"'"), certain if may_change else b"":
            if spelling and len(candidates := self._unigrams[self._beginning_with(spelling)]):
                return self._weight * float(candidates.max()) + self._word_bonus
        unknown = self._model.log_probability(UNKNOWN_WORD, history) + self._spelling_cost(beginning)
        return max(self._settle(history, beginning)[0], self._weight * unknown + self._word_bonus)

    def _read(self, history: tuple[str, ...], text: bytes, *, is_whole: bool) -> tuple[float, _Words]:
        """The bonus for the words that are certain in text with no spaces, and the state after them."""
        words, rest = self._cut(text, is_whole)
        bonus = 0.0
        for spelling in words:
            settled, history = self._settle(history, spelling)
            bonus += settled
        return bonus, (history, rest)

    def start(self) -> _Words:
        return (SENTENCE_START,), b""

    def extend(self, state: _Words, token: int) -> tuple[float, _Words]:
        history, beginning = state
        bonus = -self._estimate(history, beginning)
        joined = beginning + self._pieces[token]
        if not joined.isascii():  # A character may have come in several tokens.
            joined = folded(joined, self._language, respell=True)
        *whole, beginning = joined.split(b" ")
        for text in filter(None, whole):
            settled, (history, _) = self._read(history, text, is_whole=True)
            bonus += settled
            if self._boundary:
                bonus += self._weight * self._model.log_probability(self._boundary, history)
                history = self._after(history, self._boundary)
        settled, state = self._read(history, beginning, is_whole=False)
        return bonus + settled + self._estimate(*state), state

    def finish(self, state: _Words) -> float:
        settled, (history, _) = self._read(*state, is_whole=True)
        end = self._model.log_probability(SENTENCE_END, history)
        return settled - self._estimate(*state) + self._weight * end


class SumScorer:
    """Several scorers as one."""

    def __init__(self, scorers: Iterable[Scorer]) -> None:
        self._scorers = tuple(scorers)

    def start(self) -> tuple[Hashable, ...]:
        return tuple(scorer.start() for scorer in self._scorers)

    def extend(self, state: tuple[Hashable, ...], token: int) -> tuple[float, tuple[Hashable, ...]]:
        steps = [scorer.extend(part, token) for scorer, part in zip(self._scorers, state, strict=True)]
        return sum(bonus for bonus, _ in steps), tuple(part for _, part in steps)

    def finish(self, state: tuple[Hashable, ...]) -> float:
        return sum(scorer.finish(part) for scorer, part in zip(self._scorers, state, strict=True))
