"""The tokens' text as scorers read it: UTF-8, with case folded and punctuation as spaces."""

import math
from functools import lru_cache

from asrkit.errors import ConfigError
from asrkit.text._equivalents import composed_from, one_spelling
from asrkit.text._normalizer import fold
from asrkit.text._tokenizer import Tokenizer

CACHED_STEPS = 2**16
PAST_UTF8 = b"\xff"  # Occurs in no text, and sorts after all of it.


def respelled(text: str, language: str | None) -> str:
    return fold(one_spelling(text, language), language)


@lru_cache(CACHED_STEPS)
def folded(utf8: bytes, language: str | None, *, respell: bool = False) -> bytes:
    text = utf8.decode(errors="surrogateescape")
    text = respelled(text, language) if respell else fold(text, language)
    return "".join(" " if c.isspace() else c for c in text).encode(errors="surrogateescape")


def folded_pieces(tokenizer: Tokenizer, language: str | None) -> list[bytes]:
    pieces = [folded(piece, language) for piece in tokenizer.piece_bytes()]
    if tokenizer.unknown is not None:
        pieces[tokenizer.unknown] = PAST_UTF8
    return pieces


def writable(pieces: list[bytes], language: str | None) -> set[int]:
    """The bytes that text made of these pieces may hold, before or after it is respelled."""
    text = b" ".join(pieces)
    composed = composed_from(set(text.decode(errors="ignore"))).encode()
    return {*text, *composed, *b"".join(folded(piece, language, respell=True) for piece in pieces)}


def starts_letter(byte: int) -> bool:
    return byte != ord(" ") and not 0x80 <= byte < 0xC0


def check_finite(**settings: float) -> None:
    for name, value in settings.items():
        if not math.isfinite(value):
            raise ConfigError(f"The scorer's {name} is {value}. Give a finite number.")
