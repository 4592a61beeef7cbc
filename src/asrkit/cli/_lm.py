"""`asrkit lm`."""

import hashlib
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from asrkit._ledger import RecordedOutput
from asrkit._left_out import MAX_SKIPPED_SHARE
from asrkit.cli._options import OverwriteOption
from asrkit.cli._skipped import MaxSkippedShare, check_problems

_NAMES_AUDIO = re.compile(r"^\s*\{|\.(wav|flac|mp3|ogg|opus|sph|m4a|webm)\b", re.IGNORECASE)
_KALDI_FILES = "wav.scp", "utt2spk", "segments", "feats.scp"
_SAMPLE_LINES = 100


def _sentences(source: str, ids: bool | None, encoding: str | None, max_share: float) -> Iterator[str]:
    """The lines of a text file, whatever its name, or the transcripts of a corpus."""
    from asrkit._textfiles import read_lines
    from asrkit.corpora import is_corpus_name

    path = Path(source)
    name = path.name.lower().removesuffix(".gz")
    is_listing = is_corpus_name(path.name) or name.endswith((".trans.txt", ".scp"))
    if not path.is_file() or is_listing or (not name.endswith(".txt") and _is_binary(path)):
        return _transcripts(source, encoding, max_share)
    lines = (line for _, line in read_lines(source, encoding=encoding) if line.strip())
    first = list(islice(lines, _SAMPLE_LINES))
    is_kaldi = name == "text" and any(path.with_name(other).exists() for other in _KALDI_FILES)
    if ids is None and not is_kaldi:
        if first and 2 * sum(bool(_NAMES_AUDIO.search(line)) for line in first) >= len(first):
            return _transcripts(source, encoding, max_share)
        ids = _has_ids(source, name, first)
    if ids is False:
        return chain(first, lines)
    return (" ".join(line.split()[1:]) for line in chain(first, lines))


def _head(path: Path) -> bytes:
    from asrkit._textfiles import open_bytes

    with open_bytes(path) as file:
        return file.read(4096)


def _is_binary(path: Path) -> bool:
    return b"\0\0" in _head(path)  # UTF-16 has NUL bytes too, but singly.


def _has_ids(source: str, name: str, lines: list[str]) -> bool:
    """Whether each line begins with an utterance's id. Raises CorpusError where that is not certain."""
    from asrkit.errors import CorpusError

    words = [line.split()[0] for line in lines]
    if not any(len(line.split()) > 1 for line in lines):
        return False
    numbered = {word for word in words if word.isascii() and re.search("[0-9_]", word)}
    look_like_ids = 2 * len(numbered) > len(words)
    if look_like_ids and name == "text":
        return True
    # Kaldi keeps its files sorted by id.
    if look_like_ids or (name == "text" and len(words) > 1 and words == sorted(set(words))):
        raise CorpusError(
            f"{source}: its lines begin with what may be utterance ids, such as {words[0]!r}. "
            "Give --ids to leave those out, or --no-ids to learn them as words."
        )
    return False


def _transcripts(source: str, encoding: str | None, max_share: float) -> Iterator[str]:
    from asrkit.corpora import Problem, read_corpus

    problems, used = [], 0
    for entry in read_corpus(source, encoding=encoding).entries():
        if isinstance(entry, Problem):
            problems.append(entry)
        else:
            used += 1
            yield entry.text
    check_problems(source, problems, used, max_share)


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
    from asrkit.errors import ConfigError
    from asrkit.text import train_ngram_model

    if out.is_file() and any(Path(source).exists() and out.samefile(source) for source in sources):
        raise ConfigError(f"--out {out} is also an input, and would be overwritten. Choose another path.")
    settings = {"order": order, "normalizer": normalizer, "language": language, "segmentation": segmented}
    output = RecordedOutput(
        out, settings, overwrite=overwrite, recognise=lambda path: b"\\data\\" in _head(path)
    )
    text = hashlib.sha256()

    def sentences() -> Iterator[str]:
        for source in sources:
            for sentence in _sentences(source, ids, encoding, max_skipped_share):
                text.update(f"{sentence}\n".encode(errors="backslashreplace"))
                yield sentence

    with output.writing() as aside:
        counts = train_ngram_model(
            sentences(), aside, order=order, normalizer=normalizer, language=language, segmented=segmented
        )
        output.inputs["text"] = text.hexdigest()
    name = str(out) if str(out).isprintable() else repr(str(out))
    print(f"{name}: " + ", ".join(f"{count:,} {n}-grams" for n, count in enumerate(counts, start=1)))
