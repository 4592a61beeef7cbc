"""JSON Lines manifests: NeMo's, Lhotse's cuts, and any with recognisable keys."""

import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from asrkit._textfiles import read_lines, read_text
from asrkit.corpora._columns import (
    assign_roles,
    format_of,
    make_entry,
    manifest_locator,
    missing_roles,
    no_columns,
)
from asrkit.corpora._lhotse import read_cut
from asrkit.corpora._paths import recipe_locator
from asrkit.corpora._utterance import Entry, RowError
from asrkit.errors import CorpusError

_SAMPLED_ROWS = 50
_COMMENTS = ("#", "//", "```")
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")
_STRAY_COMMAS = re.compile(r"(?:,\s{0,9})?\},?$")  # Before or after the closing brace.
# Numbers stay as they were written, so that a transcript or an id such as 1.10 is not changed.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)


def _content_lines(path: Path) -> Iterator[tuple[int, str]]:
    stripped = ((number, line.strip()) for number, line in read_lines(path))
    return ((number, line) for number, line in stripped if line and not line.startswith(_COMMENTS))


def is_json(path: Path) -> bool:
    """Whether one of the first lines opens a JSON object; a title or a damaged line may come before."""
    lines = itertools.islice(_content_lines(path), 3)
    return any(re.match(r'\[?\s*\{\s*(?:["\'}]|$)|\[\s*\]?$', line) for _, line in lines)


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any] | RowError]]:
    lines = _content_lines(path)
    first = list(itertools.islice(lines, 1))
    if first and re.match(r"\[\s*(?:[{\]]|$)|\{$", first[0][1]):
        yield from _document_objects(path)
        return
    for number, line in itertools.chain(first, lines):
        try:
            value = _DECODER.decode(_STRAY_COMMAS.sub("}", line))
        except json.JSONDecodeError as error:
            value = RowError(f"is not valid JSON ({error.msg}: column {error.colno})")
        except RecursionError:
            value = RowError("is nested too deeply")
        yield number, value if isinstance(value, dict | RowError) else RowError("is not a JSON object")


def _document_objects(path: Path) -> Iterator[tuple[int, dict[str, Any] | RowError]]:
    """One array of objects, or objects that are spread over several lines each."""
    text, number, start, end = read_text(path), 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        number, start = number + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise CorpusError(f"{path}, line {error.lineno}: is not valid JSON ({error.msg}).") from error
        except RecursionError as error:
            raise CorpusError(f"{path}, line {number}: is nested too deeply.") from error
        yield number, value if isinstance(value, dict) else RowError("is not a JSON object")
    if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
        raise CorpusError(f"{path}: is truncated: its JSON array is never closed.")


class JsonLines:
    """A manifest whose keys have been recognised. Calling it reads the rows."""

    def __init__(self, path: Path, columns: Mapping[str, str]) -> None:
        self._path, self._columns = path, columns
        self.format = self._recognise()

    def _recognise(self) -> str:
        unreadable = unrecognised = None
        for number, row in itertools.islice(_objects(self._path), _SAMPLED_ROWS):
            place = f"{self._path}, line {number}"
            if isinstance(row, RowError):
                unreadable = unreadable or CorpusError(f"{place}: {row}.")
            elif "supervisions" in row or "tracks" in row:
                return "lhotse"
            elif not missing_roles(assign_roles(list(row), self._columns, place), self._columns):
                return "nemo" if format_of(list(row)) == "nemo" else "jsonl"
            elif "sources" in row or {"recording_id", "channel"} <= row.keys():
                raise CorpusError(
                    f"{place}: is a Lhotse recording or supervision, not a cut. "
                    "Join them with `lhotse cut simple`."
                )
            else:
                unrecognised = unrecognised or no_columns(place, list(row), self._columns)
        raise unrecognised or unreadable or CorpusError(f"{self._path}: is empty.")

    def __call__(self) -> Iterator[Entry]:
        lhotse = self.format == "lhotse"
        locator = recipe_locator(self._path.parent) if lhotse else manifest_locator(self._path)

        @functools.lru_cache(maxsize=64)
        def keys_by_role(keys: tuple[str, ...]) -> dict[str, str]:
            return {role: keys[index] for role, index in assign_roles(keys, self._columns, place).items()}

        for number, row in _objects(self._path):
            place = f"{self._path}, line {number}"
            if isinstance(row, RowError):
                yield row.problem(place, place)
            elif lhotse:
                yield from read_cut(row, place, locator)
            else:
                values = {role: row[key] for role, key in keys_by_role(tuple(row)).items()}
                if isinstance(values.get("audio"), dict):  # As Hugging Face datasets writes it.
                    values["audio"] = values["audio"].get("path")
                yield make_entry(values, place, locator)
