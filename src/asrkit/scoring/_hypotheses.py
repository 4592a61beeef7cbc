"""Hypothesis files: JSON Lines of `id`, `reference` and `text`, with `speaker` and `seconds` when known."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from asrkit._files import write_text
from asrkit._textfiles import read_lines
from asrkit.errors import CorpusError, DataError
from asrkit.scoring._score import Hypothesis

_MEND = "Use a file written by `asrkit evaluate --hypotheses`."


def _parse(line: str, place: str) -> Hypothesis:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise CorpusError(f"{place}: is not JSON ({getattr(error, 'msg', error)}). {_MEND}") from error
    if not isinstance(row, dict):
        raise CorpusError(f"{place}: is not a JSON object. {_MEND}")
    for key, types in ("id", (str, int)), ("reference", (str,)), ("text", (str,)):
        if type(row.get(key)) not in types:
            fault = f'its "{key}" is not text' if key in row else f'has no "{key}"'
            raise CorpusError(f"{place}: {fault}. {_MEND}")
    speaker, seconds = row.get("speaker"), row.get("seconds")
    if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds < math.inf):
        raise CorpusError(f'{place}: its "seconds" is {seconds!r}. Give a number from 0 up, or leave it out.')
    return Hypothesis(
        str(row["id"]), row["reference"], row["text"], "" if speaker is None else str(speaker), seconds
    )


def read_hypotheses(path: str | os.PathLike[str]) -> list[Hypothesis]:
    hypotheses = [_parse(line, f"{path}, line {number}") for number, line in read_lines(path) if line.strip()]
    if not hypotheses:
        raise CorpusError(f"{path}: is empty. {_MEND}")
    return hypotheses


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
        if not row["speaker"]:
            del row["speaker"]
        if row["seconds"] is None:
            del row["seconds"]
        lines.append(json.dumps(row, ensure_ascii=False, default=float) + "\n")
    write_result(path, "".join(lines))
