"""`asrkit prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import log
from asrkit.cli._options import ColumnOption, CorpusArgument, EncodingOption, parse_columns
from asrkit.errors import DataError


def prepare(
    corpus: CorpusArgument,
    out: Annotated[
        Path | None,
        typer.Option(help="A new or empty folder. By default, the cache in which training looks."),
    ] = None,
    sample_rate: Annotated[
        int, typer.Option(min=1000, max=768_000, help="The rate to store, in Hz.")
    ] = 16000,
    column: ColumnOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Decode a corpus into TFRecord shards, and print their folder. If interrupted, run it again."""
    from asrkit import data
    from asrkit.corpora import read_corpus

    shards = data.prepare(
        read_corpus(corpus, columns=parse_columns(column), encoding=encoding),
        out=out,
        sample_rate=sample_rate,
    )
    problems = shards.problems
    example = f" The first is {problems[0].id}: {problems[0].reason}" if problems else ""
    if not len(shards):
        raise DataError(f"{corpus}: none of its {len(problems):,} entries can be read.{example}")
    if problems:
        listed = shards.path / "problems.jsonl"
        log.warning("Left out %s unreadable entries, listed in %s.%s", f"{len(problems):,}", listed, example)
    log.info("%s utterances, %.2f hours at %d Hz", f"{len(shards):,}", shards.seconds / 3600, sample_rate)
    print(shards.path)
