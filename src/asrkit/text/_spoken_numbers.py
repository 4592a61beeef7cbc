"""English numbers in digits, by the rules of Radford et al. (2022), appendix C."""

import re
from fractions import Fraction


def _numbered(names: str, start: int, step: int = 1) -> dict[str, int]:
    return {name: start + step * index for index, name in enumerate(names.split())}


_ZEROS = {"o", "oh", "zero"}
_UNITS = _numbered(
    "one two three four five six seven eight nine ten eleven twelve "
    "thirteen fourteen fifteen sixteen seventeen eighteen nineteen",
    start=1,
)
_TENS = _numbered("twenty thirty forty fifty sixty seventy eighty ninety", start=20, step=10)
_SCALES = {"hundred": 100, "thousand": 1000} | {
    f"{stem}illion": 1000**power
    for stem, power in _numbered("m b tr quadr quint sext sept oct non dec", start=2).items()
}
_BELOW_HUNDRED = {*_ZEROS, *_UNITS, *_TENS}
_SIGNS = {"minus": "-", "negative": "-", "plus": "+", "positive": "+"}
_CURRENCIES = {
    name + plural: symbol
    for name, symbol in {"pound": "£", "euro": "€", "dollar": "$", "cent": "¢"}.items()
    for plural in ("", "s")
}
_REPEATS = {"double": 2, "triple": 3}
_NUMERAL = re.compile(r"([-+£€$¢]?)(\d{1,300}(?:\.\d{1,300})?)")


def _inflections() -> dict[str, tuple[str, str]]:
    """Each ordinal and plural: its plain number word, and the ending that its digits take."""
    irregular = {"one": "first", "two": "second", "three": "third", "five": "fifth", "twelve": "twelfth"}
    forms = {}
    for word in *_UNITS, *_TENS, *_SCALES:
        stem = word[:-1] + "ie" if word in _TENS else word
        ordinal = irregular.get(word, stem.removesuffix("t") + "th")
        forms[ordinal] = word, ordinal[-2:]
        forms["sixes" if word == "six" else stem + "s"] = word, "s"
    return forms | {"zeroth": ("zeroth", "th")}


_INFLECTED = _inflections()
_LINKS = {"and", "point", *_REPEATS}
_WORDS = {*_BELOW_HUNDRED, *_SCALES, *_INFLECTED, *_SIGNS, *_CURRENCIES, *_LINKS, "per", "percent"}


class _Reader:
    """Reads words from left to right, growing one number at a time.

    The number is an int while words add up ("two hundred five"), and a str once they line up ("two oh five").
    """

    def __init__(self) -> None:
        self.written: list[str] = []
        self.number: int | str | None = None
        self.symbol = ""

    def close(self, ending: str = "") -> None:
        if self.number is not None:
            self.written.append(f"{self.symbol}{self.number}{ending}")
            self.number, self.symbol = None, ""

    def write(self, word: str) -> None:
        self.close()
        self.written.append(self.symbol + word)
        self.symbol = ""

    def line_up(self, digits: str) -> None:
        self.number = f"{self.number or ''}{digits}"

    def add(self, value: int, previous: str) -> None:
        number = self.number
        if number is None:
            self.number = value
        elif isinstance(number, str):
            fills_zero = previous in _TENS and value < 10
            self.number = f"{number[:-1] if fills_zero else number}{value}"
        elif number % (10 if value < 10 else 100) or (previous in _UNITS and value < 20):
            self.number = f"{number}{value}"
        else:
            self.number = number + value

    def multiply(self, scale: int) -> None:
        number = self.number
        if isinstance(number, int):
            self.number = number - number % 1000 + number % 1000 * scale
        elif number and re.fullmatch(r"\d{1,300}\.?|\d{,300}\.\d{1,300}", number):
            if (product := Fraction(number) * scale).denominator == 1:
                self.number = product.numerator
            else:
                self.close()
                self.number = scale
        else:
            self.close()
            self.number = scale

    def read_numeral(self, symbol: str, digits: str) -> None:
        if str(self.number).endswith("."):
            self.line_up(symbol + digits)
            return
        self.close()
        self.symbol = symbol or self.symbol
        value = Fraction(digits)
        self.number = value.numerator if value.denominator == 1 else digits

    def read(self, previous: str, word: str, following: str) -> bool:
        """Take in `word`. True if that used up `following` as well."""
        plain, ending = _INFLECTED.get(word, (word, ""))
        digits_follow = following[:1].isdigit() and _NUMERAL.fullmatch(following)
        number_follows = following in _WORDS or digits_follow
        in_number = self.number is not None
        if numeral := _NUMERAL.fullmatch(word):
            self.read_numeral(*numeral.groups())
        elif word in _ZEROS:
            self.line_up("0")
        elif plain in _SCALES:
            self.multiply(_SCALES[plain])
        elif ending or plain in _BELOW_HUNDRED:
            self.add(_UNITS.get(plain) or _TENS.get(plain, 0), previous)
        elif word in _SIGNS and number_follows:
            self.close()
            self.symbol = _SIGNS[word]
        elif word in _CURRENCIES and in_number:
            self.symbol = _CURRENCIES[word]
            self.close()
        elif in_number and (word == "percent" or (word, following) == ("per", "cent")):
            self.close("%")
            return word == "per"
        elif word in _REPEATS and (following in _UNITS or following in _ZEROS):
            self.line_up(str(_UNITS.get(following, 0)) * _REPEATS[word])
            return True
        elif word == "point" and number_follows:
            if following in _BELOW_HUNDRED or digits_follow:
                self.line_up(".")
        elif not (word == "and" and number_follows and previous in _SCALES):
            self.write(word)
        if ending:
            self.close(ending)
        return False


def _halves(match: re.Match[str]) -> str:
    return f"{match[1]} point five" if match[1] in _BELOW_HUNDRED or match[1] in _SCALES else match[0]


def write_numbers(text: str) -> str:
    """Lower-case text with its numbers in digits: "twenty one dollars and five cents" is "$21.05"."""
    text = re.sub(r"(?<!\S)(\S+)\s+and\s+a\s+half\b", _halves, text)
    text = re.sub(r"(?<=[a-z])(?=[0-9])|(?<=[0-9])(?=[a-z])", " ", text)
    words = re.sub(r"(?<=[0-9])\s+(?=(?:st|nd|rd|th|s)\b)", "", text).split()

    reader, used = _Reader(), False
    for previous, word, following in zip(["", *words], words, [*words[1:], ""], strict=False):
        used = not used and reader.read(previous, word, following)
    reader.close()

    text = " ".join(reader.written)
    text = re.sub(r"([€£$][0-9]+) (?:and )?¢([0-9]{1,2})\b", lambda m: f"{m[1]}.{m[2]:0>2}", text)
    text = re.sub(r"[€£$]0.([0-9]{1,2})\b", lambda m: f"¢{int(m[1])}", text)
    # Only as a whole word. The paper's code also takes "1%" and "$1", which then lose their symbol.
    return re.sub(r"(?<!\S)1(?=s?(?!\S))", "one", text)
