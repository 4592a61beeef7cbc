"""Parsing the ARPA format of n-gram models."""

import codecs
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asrkit._console import progress
from asrkit._textfiles import open_bytes, read_lines
from asrkit.errors import CorpusError

SENTENCE_START, SENTENCE_END, UNKNOWN_WORD = "<s>", "</s>", "<unk>"
IMPOSSIBLE = -99.0  # ARPA's log10 of zero.

_LN_10 = math.log(10)
_SEPARATOR = re.compile("[ \t]+")  # Not every white space: a word may hold a no-break space.
# Other formats of language models, by how their files begin.
_IRSTLM_FIX = "Convert it with IRSTLM's `compile-lm --text=yes`"
_OTHER_FORMATS = {
    b"mmap lm ": "a KenLM binary. Give the ARPA file that it was built from, or make one with `asrkit lm`",
    b"Trie Language Model": "a CMU Sphinx binary. Convert it with `sphinx_lm_convert`",
    b"iARPA": f"in IRSTLM's iARPA format, whose numbers are not ARPA's probabilities. {_IRSTLM_FIX}",
    b"qARPA": "in IRSTLM's quantised qARPA format. Give the ARPA file that it was made from",
    b"blmt": f"an IRSTLM binary. {_IRSTLM_FIX}",
}


def refuse_other_formats(path: str) -> None:
    with open_bytes(path) as file:
        opening = file.read(256).removeprefix(codecs.BOM_UTF8).lstrip()
    for mark, description in _OTHER_FORMATS.items():
        if opening.startswith(mark):
            raise CorpusError(f"{path}: is not an ARPA file, but {description}.")


def _declared_counts(path: str, lines: Iterator[tuple[int, str]]) -> Counter[int]:
    """Read the header, up to the first unigram."""
    if not any(line.strip() == "\\data\\" for _, line in lines):
        raise CorpusError(
            f"{path}: has no \\data\\ line, so it is not an ARPA file. Make one with `asrkit lm`."
        )
    counts: Counter[int] = Counter()
    for number, line in lines:
        if declared := re.fullmatch(r"\s*ngram\s+(\d+)\s*=\s*(\d+)\s*", line):
            counts[int(declared[1])] = int(declared[2])
        elif line.strip() == "\\1-grams:" and counts[1]:
            return counts
        elif line.strip():
            raise CorpusError(f"{path}, line {number}: is not a count such as `ngram 1=20`. Correct it.")
    raise CorpusError(f"{path}: ends before its first n-gram. Copy or make it again.")


def _entries(
    path: str, lines: Iterator[tuple[int, str]], declared: Counter[int]
) -> Iterator[tuple[int, list[str], float, float]]:
    """Yield each n-gram's line number, words, log10 probability and log10 back-off."""
    found: Counter[int] = Counter()
    order = 1
    for number, line in lines:
        if not (line := line.strip(" \t")):
            continue
        if line == "\\end\\":
            break
        if line[0] == "\\" and (section := re.fullmatch(r"\\(\d+)-grams:", line)):
            order = int(section[1])
            continue
        fields = _SEPARATOR.split(line)
        try:
            probability, backoff = map(float, [fields[0], *(fields[order + 1 :] or [0])])
        except ValueError:
            probability = backoff = math.nan
        if len(fields) <= order or not probability + backoff < math.inf:
            raise CorpusError(
                f"{path}, line {number}: is not a log probability, {order} word(s) and an optional "
                "back-off. Correct it, or make the file again."
            )
        found[order] += 1
        yield number, fields[1 : order + 1], max(probability, IMPOSSIBLE), max(backoff, IMPOSSIBLE)
    if found != declared:
        order = min(order for order in found | declared if found[order] != declared[order])
        raise CorpusError(
            f"{path}: declares {declared[order]:,} {order}-grams but holds {found[order]:,}. "
            "Copy or make it again."
        )


class NGramTable(NamedTuple):
    """Weights are natural logs. An n-gram is known only by its key, the 64-bit hash of its word ids."""

    order: int
    unigrams: dict[str, float]  # In the order of the words' ids.
    keys: np.ndarray  # `[N]`, sorted.
    weights: np.ndarray  # `[N, 2]`: probability and back-off.


def read_arpa(path: str) -> NGramTable:
    lines = read_lines(path)
    declared = _declared_counts(path, lines)
    unigrams: dict[str, float] = {}
    ids: dict[str, int] = {}
    keys, weights = array("q"), array("f")
    with progress("Reading the language model", declared.total()) as advance:
        for number, words, probability, backoff in _entries(path, lines, declared):
            words = [UNKNOWN_WORD if word == "<UNK>" else word for word in words]
            if len(words) == 1:
                ids.setdefault(words[0], len(ids))
                unigrams[words[0]] = probability * _LN_10
            try:
                keys.append(hash(tuple(map(ids.__getitem__, words))))
            except KeyError as error:
                raise CorpusError(
                    f"{path}, line {number}: {error} is not among the 1-grams. Make the file again."
                ) from None
            weights.extend((probability * _LN_10, backoff * _LN_10))
            if len(keys) % 10_000 == 0:
                advance(10_000)
    ranks = np.argsort(keys)
    return NGramTable(
        max(+declared), unigrams, np.asarray(keys)[ranks], np.asarray(weights).reshape(-1, 2)[ranks]
    )
