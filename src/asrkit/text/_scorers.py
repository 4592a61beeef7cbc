"""Bonuses that steer a beam search: a language model, hotwords, or their sum.

Scorers read the tokens' text with case folded and punctuation as spaces, so neither those nor the way that
words are cut into pieces change a finished hypothesis's total.
"""

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from asrkit._console import log
from asrkit.errors import ConfigError
from asrkit.text._ngram import SENTENCE_END, SENTENCE_START, UNKNOWN_WORD, NGramModel
from asrkit.text._normalizer import fold, is_unspaced
from asrkit.text._tokenizer import Tokenizer

_CACHED_STEPS = 2**16
_PAST_UTF8 = b"\xff"  # Occurs in no text, and sorts after all of it.
# The log probability of each character of an unknown word. Without it, gluing words together would pay.
_SPELLING_COST = -2.0


class Scorer(Protocol):
    """Adds a natural-log bonus to a hypothesis, token by token. States are hashable and never modified."""

    def start(self) -> Hashable:
        """The state of the empty hypothesis."""

    def extend(self, state: Any, token: int) -> tuple[float, Hashable]:
        """The bonus for appending `token`, and the state after it."""

    def finish(self, state: Any) -> float:
        """The bonus for ending here."""


def _folded_pieces(tokenizer: Tokenizer) -> list[bytes]:
    texts = (piece.decode(errors="surrogateescape") for piece in tokenizer.piece_bytes())
    spaced = ("".join(" " if c.isspace() else c for c in fold(text)) for text in texts)
    pieces = [text.encode(errors="surrogateescape") for text in spaced]
    if tokenizer.unknown is not None:
        pieces[tokenizer.unknown] = _PAST_UTF8
    return pieces


def _starts_letter(byte: int) -> bool:
    return byte != ord(" ") and not 0x80 <= byte < 0xC0


def _check_finite(**settings: float) -> None:
    for name, value in settings.items():
        if not math.isfinite(value):
            raise ConfigError(f"The scorer's {name} is {value}. Give a finite number.")


_Words = tuple[tuple[str, ...], bytes]  # The last whole words, and the word being spelled.


class NGramScorer:
    """Adds `weight * log P(words) + word_bonus * len(words)`.

    A word is paid for from its first piece on, at the price of the likeliest word that begins so, and the
    difference is settled when it ends. So hypotheses in mid-word compete fairly with those between words.
    """

    def __init__(
        self, model: NGramModel, tokenizer: Tokenizer, *, weight: float = 0.5, word_bonus: float = 1.0
    ) -> None:
        _check_finite(weight=weight, word_bonus=word_bonus)
        self._model, self._weight, self._word_bonus = model, weight, word_bonus
        self._pieces = _folded_pieces(tokenizer)
        self._forms: dict[bytes, list[str]] = {}  # b"the" may stand for both "the" and "The".
        for word in model.unigrams:
            if word not in (SENTENCE_START, SENTENCE_END, UNKNOWN_WORD):
                self._forms.setdefault(fold(word).strip().encode(), []).append(word)
        letters = set(b"".join(self._pieces))
        if not any(spelling and letters.issuperset(spelling) for spelling in self._forms):
            raise ConfigError(
                "The model's vocabulary can spell none of the language model's words. "
                "Use a language model of the same language."
            )
        self._spellings = sorted(self._forms)
        self._unigrams = np.array(
            [max(map(model.unigrams.__getitem__, self._forms[s])) for s in self._spellings]
        )
        self._settle = lru_cache(_CACHED_STEPS)(self._settled)
        self._estimate = lru_cache(_CACHED_STEPS)(self._estimated)

    def _settled(self, history: tuple[str, ...], spelling: bytes) -> tuple[float, tuple[str, ...]]:
        """A whole word's bonus, and the history after it."""
        if not spelling:
            return 0.0, history
        forms = self._forms.get(spelling, [UNKNOWN_WORD])
        probability, word = max((self._model.log_probability(form, history), form) for form in forms)
        if word == UNKNOWN_WORD:
            probability += _SPELLING_COST * sum(map(_starts_letter, spelling))
        recent = (*history, word)[max(0, len(history) + 2 - self._model.order) :]
        return self._weight * probability + self._word_bonus, recent

    def _estimated(self, history: tuple[str, ...], beginning: bytes) -> float:
        """What an unfinished word has been paid so far."""
        first, last = (bisect_left(self._spellings, key) for key in (beginning, beginning + _PAST_UTF8))
        if not beginning or first == last:
            return self._settle(history, beginning)[0]
        return self._weight * float(self._unigrams[first:last].max()) + self._word_bonus

    def start(self) -> _Words:
        return (SENTENCE_START,), b""

    def extend(self, state: _Words, token: int) -> tuple[float, _Words]:
        history, beginning = state
        bonus = -self._estimate(history, beginning)
        *whole, beginning = (beginning + self._pieces[token]).split(b" ")
        for spelling in whole:
            settled, history = self._settle(history, spelling)
            bonus += settled
        return bonus + self._estimate(history, beginning), (history, beginning)

    def finish(self, state: _Words) -> float:
        settled, history = self._settle(*state)
        end = self._model.log_probability(SENTENCE_END, history)
        return settled - self._estimate(*state) + self._weight * end


# The longest end of the text that begins a phrase, and a bit for each of its bytes (the last is bit 0)
# that is a letter in no finished phrase yet.
_Match = tuple[bytes, int]


class HotwordScorer:
    """Adds `weight` for each character, spaces aside, that is part of one of the phrases.

    The bonus is paid as a phrase is spelled, and taken back if the phrase is not finished. Phrases match
    whole words, except in scripts that are written without spaces.
    """

    def __init__(self, phrases: Iterable[str], tokenizer: Tokenizer, *, weight: float = 1.0) -> None:
        _check_finite(weight=weight)
        self._weight = weight
        self._pieces = _folded_pieces(tokenizer)
        letters = set(b" ".join(self._pieces))
        self._phrases: set[bytes] = set()
        for phrase in [phrases] if isinstance(phrases, str) else phrases:
            text = " ".join(fold(tokenizer.normalizer(phrase)).split())
            if text and letters.issuperset(text.encode()):
                before, after = ("" if is_unspaced(edge) else " " for edge in (text[0], text[-1]))
                self._phrases.add(f"{before}{text}{after}".encode())
            elif phrase.strip():
                log.warning("The hotword %r is left out: the model's vocabulary cannot spell it.", phrase)
        self._beginnings = {b"", b" "} | {text[:end] for text in self._phrases for end in range(len(text))}
        self._read = lru_cache(_CACHED_STEPS)(self._after)

    def _after(self, state: _Match, text: bytes) -> tuple[int, _Match]:
        """The change in the number of letters paid for, and the new state."""
        match, unfinished = state
        letters = -unfinished.bit_count()
        for byte in text:
            if byte == ord(" ") and match.endswith(b" "):
                continue
            match, unfinished = match + bytes([byte]), unfinished << 1 | _starts_letter(byte)
            ends = [match[start:] for start in range(len(match) + 1)]
            finished = max((len(end) for end in ends if end in self._phrases), default=0)
            letters += (unfinished % (1 << finished)).bit_count()
            match = next(end for end in ends if end in self._beginnings)
            unfinished = (unfinished >> finished << finished) % (1 << len(match))
        return letters + unfinished.bit_count(), (match, unfinished)

    def start(self) -> _Match:
        return b" ", 0

    def extend(self, state: _Match, token: int) -> tuple[float, _Match]:
        letters, state = self._read(state, self._pieces[token])
        return self._weight * letters, state

    def finish(self, state: _Match) -> float:
        letters, (_, unfinished) = self._read(state, b" ")
        return self._weight * (letters - unfinished.bit_count())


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
