"""The objects in a file of JSON Lines, in one JSON array, or in indented JSON."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from asrkit._textfiles import read_lines, read_text
from asrkit.corpora._remote import Location
from asrkit.corpora._utterance import RowError
from asrkit.errors import CorpusError

_SPACE = re.compile(r"\s*")
# Numbers stay as they were written, so that a transcript or an id such as 1.10 is not changed.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def is_json(path: Location, encoding: str | None) -> bool:
    """Whether one of the first lines opens a JSON object; a title or a damaged line may come before."""
    lines = itertools.islice(_content_lines(path, encoding), 3)
    return any(re.match(r'\[?\s*\{\s*(?:["\'}]|$)|\[\s*\]?$', line) for _, line in lines)


def parse_object(text: str) -> dict[str, Any] | RowError:
    try:
        return _as_object(_DECODER.decode(text))
    except json.JSONDecodeError as error:
        return _invalid(error)
    except RecursionError:
        return RowError("is nested too deeply")


def read_objects(path: Location, encoding: str | None) -> Iterator[tuple[str, dict[str, Any] | RowError]]:
    """Each object with its place."""
    _, first = next(_content_lines(path, encoding), (0, ""))
    if not re.match(r"\[\s*(?:[{\]]|$)|\{$", first):
        yield from ((f"{path}, line {n}", parse_object(line)) for n, line in _content_lines(path, encoding))
        return
    text, number, start, end = read_text(path, encoding=encoding), 1, 0, 0
    while (gap := _SPACE.match(text, end)) and gap.end() < len(text):
        number, start = number + text.count("\n", start, gap.end()), gap.end()
        place = f"{path}, line {number}"
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise CorpusError(f"{path}, line {error.lineno}: {_invalid(error)}.") from error
        except RecursionError as error:
            raise CorpusError(f"{place}: is nested too deeply.") from error
        if isinstance(value, list):
            yield from ((f"{path}, entry {n}", _as_object(item)) for n, item in enumerate(value, 1))
        else:
            yield place, _as_object(value)


def _as_object(value: object) -> dict[str, Any] | RowError:
    return value if isinstance(value, dict) else RowError("is not a JSON object")


def _invalid(error: json.JSONDecodeError) -> RowError:
    return RowError(f"is not valid JSON ({error.msg}: column {error.colno})")


def _content_lines(path: Location, encoding: str | None) -> Iterator[tuple[int, str]]:
    return ((number, line.strip()) for number, line in read_lines(path, encoding=encoding) if line.strip())
