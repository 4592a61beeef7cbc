"""Hypothesis files: JSON Lines of `id`, `reference` and `text`, with what else is known."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path

from asrkit._files import write_text
from asrkit._textfiles import read_lines
from asrkit.errors import CorpusError, DataError
from asrkit.scoring._score import Hypothesis

_FIX = "Use a file written by `asrkit evaluate --hypotheses`."


def _parse(line: str, place: str) -> Hypothesis:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise CorpusError(f"{place}: is not JSON ({getattr(error, 'msg', error)}). {_FIX}") from error
    if not isinstance(row, dict):
        raise CorpusError(f"{place}: is not a JSON object. {_FIX}")
    for key, types in ("id", (str, int)), ("reference", (str,)), ("text", (str,)):
        if type(row.get(key)) not in types:
            fault = f'its "{key}" is not text' if key in row else f'has no "{key}"'
            raise CorpusError(f"{place}: {fault}. {_FIX}")
    speaker, seconds = row.get("speaker"), row.get("seconds")
    if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds < math.inf):
        raise CorpusError(f'{place}: its "seconds" is {seconds!r}. Give a number from 0 up, or leave it out.')
    if not isinstance(language := row.get("language"), str | None):
        raise CorpusError(
            f'{place}: its "language" is {language!r}. Give a code such as "tr", or leave it out.'
        )
    return Hypothesis(
        str(row["id"]),
        row["reference"],
        row["text"],
        "" if speaker is None else str(speaker),
        seconds,
        language or None,
    )


def read_hypotheses(path: str | os.PathLike[str]) -> list[Hypothesis]:
    hypotheses = [_parse(line, f"{path}, line {number}") for number, line in read_lines(path) if line.strip()]
    if not hypotheses:
        raise CorpusError(f"{path}: is empty. {_FIX}")
    return hypotheses


def is_hypothesis_file(path: Path) -> bool:
    """Whether it holds nothing but what `write_hypotheses` writes."""
    known = {field.name for field in fields(Hypothesis)}
    try:
        read_hypotheses(path)
    except CorpusError:
        return False
    return all(json.loads(line).keys() <= known for _, line in read_lines(path) if line.strip())


def write_result(path: str | os.PathLike[str], text: str) -> None:
    path = Path(path).absolute()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, text)
    except OSError as error:
        raise DataError(f"{path}: cannot be written: {error.strerror}. Choose another path.") from error


def write_hypotheses(path: str | os.PathLike[str], hypotheses: Iterable[Hypothesis]) -> None:
    lines = []
    for hypothesis in hypotheses:
        row = asdict(hypothesis)
        for key in "speaker", "language":
            if not row[key]:
                del row[key]
        if row["seconds"] is None:
            del row["seconds"]
        lines.append(json.dumps(row, ensure_ascii=False, default=float) + "\n")
    write_result(path, "".join(lines))
