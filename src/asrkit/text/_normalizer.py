"""What is done to a transcript before it is tokenized or scored."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Literal

from asrkit.errors import ConfigError
from asrkit.text._whisper_english import american_spellings, normalize_english

_CASES = ("keep", "lower", "upper")
_PUNCTUATION = ("keep", "remove")
_APOSTROPHES = "'’"
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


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

    Args:
        case: "keep", "lower" or "upper".
        punctuation: "remove" turns punctuation and symbols into spaces. Apostrophes stay, as `'`.
        replace: substrings to replace, as they are written: in one pass, the longest first.
    """

    case: Literal["keep", "lower", "upper"] = "keep"
    punctuation: Literal["keep", "remove"] = "keep"
    replace: Mapping[str, str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, choices in ("case", _CASES), ("punctuation", _PUNCTUATION):
            if (value := getattr(self, name)) not in choices:
                raise ConfigError(f"The normaliser's {name} is {value!r}. Use one of: {', '.join(choices)}.")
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
        if self.case != "keep":
            text = text.lower() if self.case == "lower" else text.upper()
        if self.punctuation == "remove":
            text = text.translate(_PUNCTUATION_TO_SPACES)
        return " ".join(_nfc(text).split())


def fold(text: str) -> str:
    """`text` with its case folded and its punctuation turned into spaces. White space stays as it is."""
    return _nfc(_nfc(text).casefold().translate(_PUNCTUATION_TO_SPACES))


def is_unspaced(character: str) -> bool:
    """Whether the character's script is written with no spaces between words."""
    return unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)


def scoring_normalizer(name: str) -> Callable[[str], str]:
    """The function that references and hypotheses pass through before they are compared.

    "default" folds case and turns punctuation into spaces. "none" only applies NFC and folds white space.
    "whisper_english" is the one in Whisper's paper; it downloads its spelling table once.
    """
    if name == "default":
        return lambda text: " ".join(fold(text).split())
    if name == "none":
        return Normalizer()
    if name == "whisper_english":
        return partial(normalize_english, spellings=american_spellings())
    raise ConfigError(f"There is no scoring normaliser {name!r}. Use one of: default, none, whisper_english.")
