"""`asrkit prepare`."""

from pathlib import Path
from typing import Annotated

import typer

from asrkit._console import log
from asrkit._left_out import MAX_SKIPPED_SHARE
from asrkit.cli._options import ColumnOption, CorpusArgument, EncodingOption, parse_columns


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
    max_skipped_share: Annotated[
        float, typer.Option(min=0, max=1, help="Write nothing if more than this is unreadable or spoiled.")
    ] = MAX_SKIPPED_SHARE,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the shards in --out, even with fewer or other ones.")
    ] = False,
) -> None:
    """Decode a corpus into TFRecord shards, and print their folder. If interrupted, run it again."""
    from asrkit import data
    from asrkit.corpora import read_corpus

    shards = data.prepare(
        read_corpus(corpus, columns=parse_columns(column), encoding=encoding),
        out=out,
        sample_rate=sample_rate,
        max_skipped_share=max_skipped_share,
        overwrite=overwrite,
    )
    if shards.problems:
        log.info("The entries that were not read are listed in %s.", shards.path / "problems.jsonl")
    log.info("%s utterances, %.2f hours at %d Hz", f"{len(shards):,}", shards.seconds / 3600, sample_rate)
    print(shards.path)
