"""What is done to a transcript before it is tokenized or scored."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

from asrkit.errors import ConfigError
from asrkit.text._english import american_spellings, normalize_english
from asrkit.text._equivalents import one_spelling, without_idle_joiners
from asrkit.text._writing import MARKER, lower, upper, without_invisibles, without_single_quotes

_CASES = ("keep", "lower", "upper")
_PUNCTUATION = ("keep", "remove")
_APOSTROPHES = "'’"


class _PunctuationTable(dict[int, str]):
    """For `str.translate`: punctuation and symbols to spaces. Filled as characters turn up."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        if character in _APOSTROPHES:
            character = "'"
        elif unicodedata.category(character)[0] in "PS":
            character = " "
        self[code] = character
        return character


_PUNCTUATION_TO_SPACES = _PunctuationTable()


def _nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@dataclass(frozen=True, kw_only=True)
class Normalizer:
    """Replaces, then changes case, then removes punctuation. The result is NFC, with single spaces.

    Invisible characters go too, but for the joiners that spell words.

    Args:
        case: "keep", "lower" or "upper".
        punctuation: "remove" turns punctuation and symbols into spaces, and markers such as `[noise]` too.
            Apostrophes stay, as `'`.
        replace: substrings to replace, as they are written: in one pass, the longest first.
        language: the text's, such as "tr". It matters to the case of I in Turkish and Azerbaijani.
        version: of these rules. Version 1, which a saved tokenizer may have, keeps invisible characters,
            single quotes and the words inside markers.
    """

    case: Literal["keep", "lower", "upper"] = "keep"
    punctuation: Literal["keep", "remove"] = "keep"
    replace: Mapping[str, str] = field(default_factory=dict, hash=False)
    language: str | None = None
    version: Literal[1, 2] = 2

    def __post_init__(self) -> None:
        for name, choices in ("case", _CASES), ("punctuation", _PUNCTUATION), ("version", (1, 2)):
            if (value := getattr(self, name)) not in choices:
                raise ConfigError(
                    f"The normaliser's {name} is {value!r}. Use one of: {', '.join(map(str, choices))}."
                )
        if "" in self.replace:
            raise ConfigError("The normaliser's replace has an empty key. Remove that entry.")
        object.__setattr__(self, "replace", {_nfc(old): new for old, new in sorted(self.replace.items())})

    @cached_property
    def _replaced(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.replace, key=len, reverse=True))))

    def __call__(self, text: str) -> str:
        text = _nfc(text)
        if self.replace:
            text = self._replaced.sub(lambda match: self.replace[match[0]], text)
        if self.version > 1:
            text = _nfc(without_invisibles(text))
        if self.case == "lower":
            text = text.lower() if self.version == 1 and not self.language else lower(text, self.language)
        elif self.case == "upper":
            text = upper(text, self.language)
        if self.punctuation == "remove":
            if self.version > 1:
                text = without_single_quotes(MARKER.sub(" ", text))
            text = text.translate(_PUNCTUATION_TO_SPACES)
        return " ".join(_nfc(text).split())


#: NFC with single spaces, and nothing else.
tidy = Normalizer(version=1)


def fold(text: str, language: str | None = None) -> str:
    """`text` with its case folded and its punctuation turned into spaces. White space stays as it is."""
    return _nfc(lower(_nfc(text), language).casefold().translate(_PUNCTUATION_TO_SPACES))


def spoken_words(text: str, language: str | None = None) -> str:
    """Folded words, without markers. A run's dev split rests on this, so its rules must stay as they are."""
    text = without_single_quotes(MARKER.sub(" ", without_invisibles(text)))
    return " ".join(fold(text, language).split())


def _normalize_default(text: str, language: str | None) -> str:
    if text.isascii():
        return spoken_words(text, language)
    # Once before, since a wide bracket may open a marker; and again, since folding case may undo a spelling.
    words = spoken_words(one_spelling(without_invisibles(text), language), language)
    return without_idle_joiners(one_spelling(words, language))


def scoring_normalizer(name: str, *, language: str | None = None) -> Callable[[str], str]:
    """The function that references and hypotheses pass through before they are compared.

    "default" folds case as `language` does, gives equivalent spellings one form, turns punctuation and
    markers such as `<unk>` into spaces, and drops invisible characters. "none" only applies NFC and folds
    white space.
    "whisper_english" also gives English numbers, contractions and spellings one form; it downloads its
    spelling table once.
    """
    if name == "default":
        return partial(_normalize_default, language=language)
    if name == "none":
        return tidy
    if name == "whisper_english":
        return partial(normalize_english, spellings=american_spellings())
    raise ConfigError(f"There is no scoring normaliser {name!r}. Use one of: default, none, whisper_english.")
