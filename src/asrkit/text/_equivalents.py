"""One spelling for text that Unicode lets be spelled in several ways.

It serves scoring and language models. Tokenizers never use it, so it may improve without changing a run.
"""

import functools
import re
import unicodedata
from importlib import resources

from asrkit.text._writing import language_subtag

_YEH, _FARSI_YEH, _ALEF_MAKSURA, _KAF, _KEHEH = "\u064a", "\u06cc", "\u0649", "\u0643", "\u06a9"
# Letters that keyboards and code pages swap. Which of them are the same depends on the language.
_USUAL_LETTERS = {_YEH: _FARSI_YEH, _KEHEH: _KAF}
_PERSIAN_LETTERS = {_YEH: _FARSI_YEH, _ALEF_MAKSURA: _FARSI_YEH, _KAF: _KEHEH, "\u06c0": "\u0647\u0654"}
_OWN_LETTERS = {
    "ar ara arabic": {_FARSI_YEH: _YEH, _KEHEH: _KAF},
    "fa fas per pes prs persian ur urd urdu": _PERSIAN_LETTERS,
    "ps pus pashto": {_KAF: _KEHEH},
    "ro ron rum romanian": dict(zip("şţŞŢ", "șțȘȚ", strict=True)),
    "sd snd sindhi": {_FARSI_YEH: _YEH},
}
_LETTERS = {name: letters for names, letters in _OWN_LETTERS.items() for name in names.split()}
# Devanagari's half consonant with the stem of AA after it looks like the whole consonant.
_HALF_AND_STEM = "\u094d\u200d?\u093e"
# After a word's last virama, a non-joiner asks for the shape that the word has anyway.
_IDLE_NON_JOINER = re.compile("(?<=[\u094d\u09cd\u0a4d\u0acd\u0b4d\u0bcd\u0c4d\u0ccd\u0d4d])\u200c+(?!\\w)")


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@functools.cache
def _sequences() -> dict[str, str]:
    def spelled(codes: str) -> str:
        return "".join(chr(int(code, 16)) for code in codes.split())

    lines = (resources.files("asrkit.text") / "equivalents.txt").read_text(encoding="utf-8").splitlines()
    rows = (line.split(";") for line in lines if line and not line.startswith("#"))
    return {spelled(old): spelled(new) for old, new in rows}


@functools.cache
def _pattern() -> re.Pattern[str]:
    return re.compile("|".join([*sorted(_sequences(), key=len, reverse=True), _HALF_AND_STEM]))


@functools.cache
def _plain(character: str) -> str:
    """Its compatibility form (NFKC), where that is read the same: 10² is not 102, nor is 1½ 11/2."""
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    kind, plain = unicodedata.decomposition(character), unicodedata.normalize("NFKC", character)
    is_loose_accent = plain[0] == " " and unicodedata.category(character)[0] in "PS"
    if kind.startswith(("<super>", "<sub>")) or is_loose_accent or character in _sequences():
        return character
    if kind.startswith("<fraction>"):
        return f" {plain}"
    return plain.lstrip(" ") or plain  # An Arabic vowel sign's isolated form decomposes with a space.


def one_spelling(text: str, language: str | None = None) -> str:
    """`text`, in a form that is the same for all its equivalent spellings. Case and punctuation stay."""
    if text.isascii():
        return text
    text, before = _nfc("".join(map(_plain, text))), None
    letters = str.maketrans(_LETTERS.get(language_subtag(language), _USUAL_LETTERS))
    while text != before:  # One replacement may complete another's sequence.
        before, text = text, text.replace(f"{_FARSI_YEH}\u0654", "\u0626")
        text = _nfc(_pattern().sub(lambda match: _sequences().get(match[0], ""), text)).translate(letters)
    return text


def composed_from(alphabet: set[str]) -> str:
    """What `one_spelling` writes for those of its sequences that these characters can spell."""
    return "".join(new for old, new in _sequences().items() if alphabet.issuperset(old))


def without_idle_joiners(text: str) -> str:
    return _IDLE_NON_JOINER.sub("", text)


@functools.cache
def _unfinished() -> re.Pattern[str]:
    beginnings = {old[:end] for old in _sequences() for end in range(1, len(old))}
    return re.compile(f"(?:{'|'.join(sorted(beginnings))})$")


def certain_beginning(text: str) -> str:
    """The beginning of a word, without a last few characters that those to come may respell."""
    return _unfinished().sub("", text)
