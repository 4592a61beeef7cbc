"""The text that a language model learns from."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from asrkit._left_out import MAX_SKIPPED_SHARE
from asrkit._textfiles import first_bytes, read_lines
from asrkit.corpora._corpus import read_corpus
from asrkit.corpora._detect import is_corpus_name
from asrkit.corpora._problems import check_problems
from asrkit.corpora._utterance import Problem
from asrkit.errors import CorpusError

_NAMES_AUDIO = re.compile(r"^\s*\{|\.(wav|flac|mp3|ogg|opus|sph|m4a|webm)\b", re.IGNORECASE)
_KALDI_FILES = "wav.scp", "utt2spk", "segments", "feats.scp"
_SAMPLE_LINES = 100


def read_sentences(
    source: str, *, ids: bool | None = None, encoding: str | None = None, max_share: float = MAX_SKIPPED_SHARE
) -> Iterator[str]:
    """The lines of a text file, whatever its name, or the transcripts of a corpus.

    Args:
        ids: Whether each line begins with an id, as in Kaldi's `text`. By default, that is found out.
    """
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


def _is_binary(path: Path) -> bool:
    return b"\0\0" in first_bytes(path)  # UTF-16 has NUL bytes too, but singly.


def _has_ids(source: str, name: str, lines: list[str]) -> bool:
    """Whether each line begins with an utterance's id. Raises CorpusError where that is not certain."""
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
            "Remove them or, with `asrkit lm`, give --ids to leave them out or --no-ids to learn them."
        )
    return False


def _transcripts(source: str, encoding: str | None, max_share: float) -> Iterator[str]:
    problems, used = [], 0
    for entry in read_corpus(source, encoding=encoding).entries():
        if isinstance(entry, Problem):
            problems.append(entry)
        else:
            used += 1
            yield entry.text
    check_problems(source, problems, used, max_share)
