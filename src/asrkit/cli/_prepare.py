"""`asrkit prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import log
from asrkit.errors import DataError


def prepare(
    corpus: Annotated[Path, typer.Argument(help="A corpus; its format is detected.")],
    out: Annotated[
        Path | None,
        typer.Option(help="A new or empty folder. By default, the cache in which training looks."),
    ] = None,
    sample_rate: Annotated[int, typer.Option(min=1, help="The rate to store, in Hz.")] = 16000,
) -> None:
    """Decode a corpus into TFRecord shards, and print their folder. If interrupted, run it again."""
    from asrkit import data

    shards = data.prepare(corpus, out=out, sample_rate=sample_rate)
    problems = shards.problems
    example = f" The first is {problems[0].id}: {problems[0].reason}" if problems else ""
    if not len(shards):
        raise DataError(f"{corpus}: none of its {len(problems):,} entries can be read.{example}")
    if problems:
        listed = shards.path / "problems.jsonl"
        log.warning("Left out %s unreadable entries, listed in %s.%s", f"{len(problems):,}", listed, example)
    log.info("%s utterances, %.2f hours at %d Hz", f"{len(shards):,}", shards.seconds / 3600, sample_rate)
    print(shards.path)
