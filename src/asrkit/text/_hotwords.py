"""A bonus for phrases that the user expects to hear."""

from collections.abc import Iterable
from functools import lru_cache

from asrkit._console import log
from asrkit.text._token_text import (
    CACHED_STEPS,
    check_finite,
    folded,
    folded_pieces,
    respelled,
    starts_letter,
    writable,
)
from asrkit.text._tokenizer import Tokenizer
from asrkit.text._writing import is_unspaced

# The longest end of the text that begins a phrase, and a bit for each of its bytes (the last is bit 0)
# that is a letter in no finished phrase yet.
_Match = tuple[bytes, int]
# The match before the text's last bytes, which those to come may respell; and those bytes.
_Heard = tuple[_Match, bytes]
_RESPELLED_BYTES = 12  # Four characters, as in the longest sequence that has another spelling.


class HotwordScorer:
    """Adds `weight` for each character, spaces aside, that is part of one of the phrases.

    The bonus is paid as a phrase is spelled, and taken back if the phrase is not finished. Phrases match
    whole words, except in scripts that are written without spaces, in any equivalent spelling. `language` is
    as for `NGramScorer`.
    """

    def __init__(
        self,
        phrases: Iterable[str],
        tokenizer: Tokenizer,
        *,
        weight: float = 1.0,
        language: str | None = None,
    ) -> None:
        check_finite(weight=weight)
        self._weight = weight
        self._language = language = language or tokenizer.normalizer.language
        self._pieces = folded_pieces(tokenizer, language)
        letters = writable(self._pieces, language)
        self._phrases: set[bytes] = set()
        for phrase in [phrases] if isinstance(phrases, str) else phrases:
            text = " ".join(respelled(tokenizer.normalizer(phrase), language).split())
            if text and letters.issuperset(text.encode()):
                before, after = ("" if is_unspaced(edge) else " " for edge in (text[0], text[-1]))
                self._phrases.add(f"{before}{text}{after}".encode())
            elif phrase.strip():
                log.warning("The hotword %r is left out: the model's vocabulary cannot spell it.", phrase)
        self._beginnings = {b"", b" "} | {text[:end] for text in self._phrases for end in range(len(text))}
        self._step = lru_cache(CACHED_STEPS)(self._extended)

    def _after(self, state: _Match, text: bytes) -> tuple[int, _Match]:
        """The change in the number of letters paid for, and the new state."""
        match, unfinished = state
        letters = -unfinished.bit_count()
        for byte in text:
            if byte == ord(" ") and match.endswith(b" "):
                continue
            match, unfinished = match + bytes([byte]), unfinished << 1 | starts_letter(byte)
            ends = [match[start:] for start in range(len(match) + 1)]
            finished = max((len(end) for end in ends if end in self._phrases), default=0)
            letters += (unfinished % (1 << finished)).bit_count()
            match = next(end for end in ends if end in self._beginnings)
            unfinished = (unfinished >> finished << finished) % (1 << len(match))
        return letters + unfinished.bit_count(), (match, unfinished)

    def _extended(self, state: _Heard, piece: bytes) -> tuple[float, _Heard]:
        match, tail = state
        text = folded(tail + piece, self._language, respell=True)
        certain = len(text) if text.isascii() else max(0, len(text) - _RESPELLED_BYTES)
        letters = self._after(match, text)[0] - self._after(match, tail)[0]
        return self._weight * letters, (self._after(match, text[:certain])[1], text[certain:])

    def start(self) -> _Heard:
        return (b" ", 0), b""

    def extend(self, state: _Heard, token: int) -> tuple[float, _Heard]:
        return self._step(state, self._pieces[token])

    def finish(self, state: _Heard) -> float:
        bonus, state = self._step(state, b" ")
        _, (_, unfinished) = self._after(*state)
        return bonus - self._weight * unfinished.bit_count()
