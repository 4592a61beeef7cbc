"""Arguments and options of the commands that take a corpus or write an output."""

from pathlib import Path
from typing import Annotated

import typer

CorpusArgument = Annotated[
    str,
    typer.Argument(
        metavar="CORPUS",
        help="A manifest, a folder, shards, a URL, librispeech:NAME, quickstart:train or quickstart:dev.",
    ),
]
ColumnOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ROLE=NAME", help="Name a table's column, as in audio=file or text=words."),
]
EncodingOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="The encoding of the corpus's text files, as in cp1250 or gbk."),
]
MaxSkippedShare = Annotated[
    float, typer.Option(min=0, max=1, help="Stop if more of a corpus than this cannot be used.")
]
OverwriteOption = Annotated[
    bool,
    typer.Option("--overwrite", help="Replace an output that has other inputs, was edited, or is yours."),
]
ReviewOption = Annotated[
    Path | None,
    typer.Option(
        metavar="PAGE.html", help="Write a page on which to hear, correct and drop the worst labels."
    ),
]


def parse_columns(pairs: list[str] | None) -> dict[str, str]:
    if any("=" not in pair for pair in pairs or ()):
        raise typer.BadParameter("write ROLE=NAME, as in text=words.", param_hint="--column")
    return dict(pair.split("=", 1) for pair in pairs or ())
