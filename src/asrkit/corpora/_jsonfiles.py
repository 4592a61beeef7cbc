"""The objects in a file of JSON Lines, or in one JSON array."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from asrkit._textfiles import read_lines, read_text
from asrkit.corpora._remote import Location
from asrkit.corpora._utterance import RowError
from asrkit.errors import CorpusError

_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")
_STRAY_COMMAS = re.compile(r"(?:,\s{0,9})?\},?$")  # Before or after the closing brace.
# Numbers stay as they were written, so that a transcript or an id such as 1.10 is not changed.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def is_json(path: Location, encoding: str | None) -> bool:
    """Whether one of the first lines opens a JSON object; a title or a damaged line may come before."""
    lines = itertools.islice(_content_lines(path, encoding), 3)
    return any(re.match(r'\[?\s*\{\s*(?:["\'}]|$)|\[\s*\]?$', line) for _, line in lines)


def parse_object(text: str) -> dict[str, Any] | RowError:
    try:
        value = _DECODER.decode(_STRAY_COMMAS.sub("}", text))
    except json.JSONDecodeError as error:
        return RowError(f"is not valid JSON ({error.msg}: column {error.colno})")
    except RecursionError:
        return RowError("is nested too deeply")
    return value if isinstance(value, dict) else RowError("is not a JSON object")


def read_objects(path: Location, encoding: str | None) -> Iterator[tuple[str, dict[str, Any] | RowError]]:
    """Each object with its place."""
    _, first = next(_content_lines(path, encoding), (0, ""))
    if not re.match(r"\[\s*(?:[{\]]|$)|\{$", first):
        yield from ((f"{path}, line {n}", parse_object(line)) for n, line in _content_lines(path, encoding))
        return
    text, number, start, end = read_text(path, encoding=encoding), 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        number, start = number + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            raise CorpusError(f"{path}: is not valid JSON ({error}).") from error
        yield f"{path}, line {number}", value if isinstance(value, dict) else RowError("is not a JSON object")
    if first.startswith("[") and not text.rstrip().endswith("]"):
        raise CorpusError(f"{path}: is truncated: its JSON array is never closed.")


def _content_lines(path: Location, encoding: str | None) -> Iterator[tuple[int, str]]:
    stripped = ((number, line.strip()) for number, line in read_lines(path, encoding=encoding))
    return ((number, line) for number, line in stripped if line and not line.startswith(("#", "//", "```")))
