"""`asrkit lm`."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

_NAMES_AUDIO = re.compile(r"^\s*\{|\.(wav|flac|mp3|ogg|opus|sph|m4a|webm)\b", re.IGNORECASE)


def _sentences(source: str) -> Iterator[str]:
    """The lines of plain text, or the transcripts of a corpus, even one whose manifest is named `.txt`."""
    from asrkit._textfiles import read_lines
    from asrkit.corpora import read_corpus

    name = Path(source).name.lower().removesuffix(".gz")
    if Path(source).is_file() and Path(name).suffix in ("", ".txt") and not name.endswith(".trans.txt"):
        lines = (line for _, line in read_lines(source) if line.strip())
        first = list(islice(lines, 10))
        if 2 * sum(bool(_NAMES_AUDIO.search(line)) for line in first) < max(len(first), 1):
            return chain(first, lines)
    return (utterance.text for utterance in read_corpus(source))


def lm(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="TEXT_OR_CORPUS...", help="A .txt or .txt.gz with a sentence a line, or a corpus."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The ARPA file to write; gzipped if it ends in .gz.")],
    order: Annotated[int, typer.Option(help="The length of the longest n-grams.")] = 3,
    normalizer: Annotated[
        str, typer.Option(help="default (folds case, drops punctuation) or none.")
    ] = "default",
) -> None:
    """Estimate a word n-gram language model for beam search."""
    from asrkit.errors import ConfigError
    from asrkit.text import train_ngram_model

    if out.is_file() and any(Path(source).exists() and out.samefile(source) for source in sources):
        raise ConfigError(f"--out {out} is also an input, and would be overwritten. Choose another path.")
    sentences = (sentence for source in sources for sentence in _sentences(source))
    counts = train_ngram_model(sentences, out, order=order, normalizer=normalizer)
    print(f"{out}: " + ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(counts, start=1)))
