"""Times as manifests write them."""

import math
import re
import unicodedata

from asrkit.corpora._utterance import RowError

ROUNDING_SECONDS = 0.1

_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_WITH_UNIT = re.compile(r"(.*\d) ?(ms|s|secs?|seconds?)", re.IGNORECASE)


def seconds(value: object, what: str, *, per_second: float = 1, decimal_comma: bool = False) -> float:
    """Read a clock time, a number with `s` or `ms`, or a number of which `per_second` make a second.

    `decimal_comma` says that the file's separators show a comma to be the decimal mark.
    """
    text = written = unicodedata.normalize("NFKC", str(value)).strip()
    if clock := _CLOCK.fullmatch(text):
        hours, minutes, rest = (float(part.replace(",", ".")) for part in clock.groups("0"))
        return round(3600 * hours + 60 * minutes + rest, 9)
    if with_unit := _WITH_UNIT.fullmatch(text):
        text, per_second = with_unit[1], 1000 if with_unit[2].lower() == "ms" else 1
    if re.fullmatch(r"[1-9]\d{0,2}(?: \d{3})+(?:[.,]\d{1,2})?", text):  # A space can only mark thousands.
        text = text.replace(" ", "")
    # Milliseconds and samples run into thousands, which some languages mark with a point.
    marks = ",." if per_second > 1 else "" if decimal_comma else ","
    if (grouped := re.fullmatch(r"[1-9]\d{0,2}([,.])\d{3}", text)) and grouped[1] in marks:
        fix = "Write a whole number" if per_second > 1 else "Write it with a point"
        raise RowError(f"the {grouped[1]!r} in its {what}, {text}, could mark decimals or thousands. {fix}")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise RowError(f"its {what}, {written[:40]!r}, is not a number from 0 up or a time such as 1:02.5")
    return number / per_second


def is_already_cut(length: float, offset: float, duration: float) -> bool:
    """Whether a recording of `length` is the segment itself, whose times tell where it was cut from."""
    return abs(length - duration) <= ROUNDING_SECONDS < offset + duration - length
