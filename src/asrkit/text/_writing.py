"""What differs between writing systems: case, spaces, invisible characters and apostrophes."""

import functools
import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

# By the names of their characters. Stored tokenizers' rule for quotes rests on the first list as it is.
_MAIN_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")
_UNSPACED_SCRIPTS = (
    *_MAIN_UNSPACED_SCRIPTS,
    *("HALFWIDTH KATAKANA", "TAI LE", "TAI THAM", "TAI VIET", "NEW TAI LUE", "AHOM", "BALINESE", "JAVANESE"),
)
_TURKIC = {"tr", "tur", "turkish", "az", "aze", "azerbaijani"}
# They choose the shapes of letters in Persian, Indic and Mongolian words.
_JOINERS = "\u200c\u200d\u180e"
_VIRAMA = 9  # A combining class.
_JOINER = re.compile(f"[{_JOINERS}]+")
_SINGLE_QUOTE = re.compile("['’‘ʼ]")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]]*\]")


@functools.cache
def is_unspaced(character: str) -> bool:
    """Whether the character's script is written with no spaces between words."""
    name = unicodedata.name(character, "")
    is_wide_letter = unicodedata.east_asian_width(character) == "W" and _is_letter(character)
    return name.startswith(_UNSPACED_SCRIPTS) or (is_wide_letter and not name.startswith("HANGUL"))


def error_unit(texts: Iterable[str]) -> Literal["wer", "cer"]:
    """The error rate that suits these transcripts.

    It is "cer" where the letters of scripts without spaces outnumber the words of all other scripts.
    """
    letters = words = 0
    for text in texts:
        for word in MARKER.sub(" ", text).split():
            if word.isascii():
                words += any(map(str.isalpha, word))
                continue
            for unspaced, run in groupby(filter(str.isalpha, word), is_unspaced):
                letters += len(list(run)) if unspaced else 0
                words += not unspaced
    return "cer" if letters > words else "wer"


def language_subtag(language: str | None) -> str:
    """The language of a locale: az for az-Latn."""
    return re.split("[-_]", (language or "").lower())[0]


def _has_dotless_i(language: str | None) -> bool:
    return language_subtag(language) in _TURKIC


def lower(text: str, language: str | None = None) -> str:
    # Python makes two characters of İ: an i, and a second dot.
    text = text.replace("I", "ı") if _has_dotless_i(language) else text
    return text.lower().replace("i\u0307", "i")


def upper(text: str, language: str | None = None) -> str:
    return (text.replace("i", "İ") if _has_dotless_i(language) else text).upper()


def capitalize(word: str, language: str | None = None) -> str:
    return upper(word[0], language).capitalize() + word[1:]


@functools.cache
def _is_invisible(character: str) -> bool:
    if character.isspace() or character in _JOINERS:
        return False
    name = unicodedata.name(character, "")
    is_selector = name.startswith("VARIATION SELECTOR") or name == "COMBINING GRAPHEME JOINER"
    return is_selector or unicodedata.category(character) in ("Cc", "Cf")


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN"


def _neighbours(match: re.Match[str]) -> tuple[str, str]:
    text, (start, end) = match.string, match.span()
    return text[start - 1] if start else " ", text[end] if end < len(text) else " "


def _joiner_that_spells(match: re.Match[str]) -> str:
    before, after = _neighbours(match)
    has_case = before.lower() != before.upper()  # There, a joiner only steers ligatures.
    is_inside_word = _is_letter(before) and _is_letter(after) and not has_case
    return match[0] if is_inside_word or unicodedata.combining(before) == _VIRAMA else ""


def without_invisibles(text: str) -> str:
    """Drop control characters, direction marks, soft hyphens and the like. Joiners that spell a word stay."""
    if text.isascii() and text.isprintable():
        return text
    text = _TERMINAL_CODE.sub("", text)
    for character in filter(_is_invisible, set(text)):
        text = text.replace(character, "")
    return _JOINER.sub(_joiner_that_spells, text)


def _takes_apostrophe(character: str) -> bool:
    return _is_letter(character) and not unicodedata.name(character, "").startswith(_MAIN_UNSPACED_SCRIPTS)


def without_single_quotes(text: str) -> str:
    """Turn single quotes into spaces, and apostrophes into `'`.

    At the edge of a word, they are quotes if they come as a pair. Alone they are apostrophes, as in 'tis.
    """
    characters, opening = list(text), None
    for match in _SINGLE_QUOTE.finditer(text):
        place, sides = match.start(), _neighbours(match)
        ends_word, begins_word = map(_takes_apostrophe, sides)
        if match[0] == "ʼ" and not (ends_word and begins_word):  # It is a letter in some alphabets.
            continue
        characters[place] = "'" if ends_word or begins_word else " "
        if ends_word and begins_word:
            continue
        if opening is not None and not begins_word:
            characters[opening] = characters[place] = " "
            opening = None
        elif not ends_word and not sides[1].isspace():
            opening = place
            characters[place] = " " if match[0] == "‘" else characters[place]
    return "".join(characters)


def space_characters(text: str) -> str:
    """Put spaces around each character of a script that is written without them."""
    if text.isascii():
        return text
    return "".join(f" {character} " if is_unspaced(character) else character for character in text)
