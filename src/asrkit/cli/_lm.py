"""`asrkit lm`."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from asrkit._ledger import RecordedOutput
from asrkit._left_out import MAX_SKIPPED_SHARE
from asrkit.cli._options import MaxSkippedShare, OverwriteOption


def lm(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="TEXT_OR_CORPUS...",
            help="A text file with a sentence a line, gzipped or not, or a corpus.",
        ),
    ],
    out: Annotated[Path, typer.Option(help="The ARPA file to write; gzipped if it ends in .gz.")],
    order: Annotated[int, typer.Option(help="The length of the longest n-grams.")] = 3,
    normalizer: Annotated[
        str, typer.Option(help="default (folds case, drops punctuation) or none.")
    ] = "default",
    language: Annotated[
        str | None, typer.Option(help="For its rules of case and spelling, such as tr.")
    ] = None,
    segmented: Annotated[
        bool,
        typer.Option("--segmented", help="Spaces mark the words even in Chinese, Japanese or Thai text."),
    ] = False,
    ids: Annotated[
        bool | None,
        typer.Option(help="Whether each line of a text file begins with an id, as in Kaldi's `text`."),
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="The text's encoding, such as cp1254.")] = None,
    overwrite: OverwriteOption = False,
    max_skipped_share: MaxSkippedShare = MAX_SKIPPED_SHARE,
) -> None:
    """Estimate a word n-gram language model for beam search."""
    from asrkit._textfiles import first_bytes
    from asrkit.corpora import read_sentences
    from asrkit.errors import ConfigError
    from asrkit.text import train_ngram_model

    if out.is_file() and any(Path(source).exists() and out.samefile(source) for source in sources):
        raise ConfigError(f"--out {out} is also an input, and would be overwritten. Choose another path.")
    settings = {"order": order, "normalizer": normalizer, "language": language, "segmentation": segmented}
    output = RecordedOutput(
        out, settings, overwrite=overwrite, recognise=lambda path: b"\\data\\" in first_bytes(path)
    )
    text = hashlib.sha256()

    def sentences() -> Iterator[str]:
        for source in sources:
            for sentence in read_sentences(source, ids=ids, encoding=encoding, max_share=max_skipped_share):
                text.update(f"{sentence}\n".encode(errors="backslashreplace"))
                yield sentence

    with output.writing() as aside:
        counts = train_ngram_model(
            sentences(), aside, order=order, normalizer=normalizer, language=language, segmented=segmented
        )
        output.inputs["text"] = text.hexdigest()
    name = str(out) if str(out).isprintable() else repr(str(out))
    print(f"{name}: " + ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(counts, start=1)))
