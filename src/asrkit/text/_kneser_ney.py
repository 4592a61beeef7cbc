"""Estimating an n-gram model: interpolated, modified Kneser-Ney (Chen and Goodman 1998)."""

import functools
import gzip
import os
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asrkit._console import log, progress
from asrkit._files import atomic_file
from asrkit.errors import ConfigError, DataError
from asrkit.text._arpa import IMPOSSIBLE, SENTENCE_END, SENTENCE_START, UNKNOWN_WORD
from asrkit.text._normalizer import scoring_normalizer
from asrkit.text._writing import space_characters

MAX_ORDER = 10
_START, _END = 0, 1
_STOCK_DISCOUNTS = np.array([0.0, 0.5, 1.0, 1.5])
_ROWS_AT_ONCE = 100_000


@dataclass
class _Grams:
    """The distinct n-grams of one order, as `[N]` arrays. `prefix` and `suffix` index the order below."""

    word: np.ndarray
    prefix: np.ndarray
    suffix: np.ndarray
    count: np.ndarray
    opens_sentence: np.ndarray


def _number_words(sentences: Iterable[str]) -> tuple[list[str], np.ndarray]:
    """The vocabulary, and the ids of all sentences end to end, each between its markers."""
    ids = {SENTENCE_START: _START, SENTENCE_END: _END, UNKNOWN_WORD: 2}
    tokens = array("i")
    for sentence in sentences:
        numbered = (ids.setdefault(word, len(ids)) for word in sentence.split())
        if words := [word for word in numbered if word > _END]:
            tokens.extend([_START, *words, _END])
    return list(ids), np.asarray(tokens)


def _count(tokens: np.ndarray, size: int, order: int) -> list[_Grams]:
    words, nothing = np.arange(size), np.zeros(size, np.int64)
    orders = [_Grams(words, nothing, nothing, np.bincount(tokens, minlength=size), words == _START)]
    orders[0].count[_START] = 0  # It is never predicted.
    ending_at = tokens.astype(np.int64)  # The index of the n-gram that ends at each position.
    ends = np.flatnonzero(tokens != _START)
    while len(orders) < order and len(ends):
        keys, first, inverse, count = np.unique(
            ending_at[ends - 1] * size + tokens[ends],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        below = orders[-1]
        prefix, word = np.divmod(keys, size)
        grams = _Grams(word, prefix, ending_at[ends[first]], count, below.opens_sentence[prefix])
        # Below the top order, what counts is how many different words come before an n-gram.
        continuations = np.bincount(grams.suffix, minlength=len(below.count))
        below.count = np.where(below.opens_sentence, below.count, continuations)
        orders.append(grams)
        ending_at[ends] = inverse
        ends = ends[~grams.opens_sentence[inverse]]
    return orders


def _discounts(count: np.ndarray, order: int) -> np.ndarray:
    """What is taken from a count of 0, 1, 2, and 3 or more."""
    having = np.bincount(np.minimum(count, 5), minlength=6)[1:5]
    if having.all():
        k = np.arange(1, 4)
        discounts = k - (k + 1) * having[0] / (having[0] + 2 * having[1]) * having[1:] / having[:-1]
        if (discounts > 0).all():
            return np.concatenate([[0.0], discounts])
    log.info("The text is too small or regular to estimate %d-gram discounts: using 0.5, 1 and 1.5.", order)
    return _STOCK_DISCOUNTS


def _smooth(orders: list[_Grams]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each order, the probabilities and the back-off weights."""
    lower = np.array([1 / (len(orders[0].word) - 1)])  # Uniform over every word but <s>.
    probabilities, backoffs = [], []
    for order, grams in enumerate(orders, start=1):
        taken = _discounts(grams.count, order)[np.minimum(grams.count, 3)]
        total = np.bincount(grams.prefix, grams.count, len(lower))
        freed = np.bincount(grams.prefix, taken, len(lower))
        backoff = np.divide(freed, total, out=np.ones(len(lower)), where=total > 0)
        lower = (grams.count - taken) / total[grams.prefix] + backoff[grams.prefix] * lower[grams.suffix]
        probabilities.append(lower)
        backoffs.append(backoff)
    return probabilities, [*backoffs[1:], np.ones(len(lower))]


def _spell(words: np.ndarray, orders: list[_Grams], rows: np.ndarray) -> Iterator[str]:
    """The text of some n-grams of the last order."""
    columns = []
    for grams in reversed(orders):
        columns.append(words[grams.word[rows]])
        rows = grams.prefix[rows]
    return map(" ".join, zip(*reversed(columns), strict=True))


def _arpa(words: list[str], orders: list[_Grams]) -> Iterator[str]:
    yield "\\data\\\n" + "".join(f"ngram {n}={len(grams.word)}\n" for n, grams in enumerate(orders, start=1))
    names = np.array(words, dtype=object)
    with progress("Writing the language model", sum(len(grams.word) for grams in orders)) as advance:
        for order, (probability, backoff) in enumerate(zip(*_smooth(orders), strict=True), start=1):
            yield f"\n\\{order}-grams:\n"
            probability, backoff = np.log10(probability), np.log10(backoff)
            if order == 1:
                probability[_START] = IMPOSSIBLE
            line = "{:.6f}\t{}\t{:.6f}\n" if order < len(orders) else "{:.6f}\t{}\n"
            for start in range(0, len(probability), _ROWS_AT_ONCE):
                rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(probability)))
                texts = _spell(names, orders[:order], rows)
                yield "".join(map(line.format, probability[rows].tolist(), texts, backoff[rows].tolist()))
                advance(len(rows))
    yield "\n\\end\\\n"


def train_ngram_model(
    sentences: Iterable[str],
    path: str | os.PathLike[str],
    *,
    order: int = 3,
    normalizer: str = "default",
    language: str | None = None,
    segmented: bool = False,
) -> list[int]:
    """Write an ARPA file, gzipped if its name ends in `.gz`. Returns the number of n-grams of each order.

    Args:
        normalizer, language: as for `scoring_normalizer`.
        segmented: spaces mark the words even in scripts such as Chinese. Otherwise, each of their
            characters counts as a word.
    """
    if not 1 <= order <= MAX_ORDER:
        raise ConfigError(f"The language model's order is {order}. Choose one from 1 to {MAX_ORDER}.")
    sentences = map(scoring_normalizer(normalizer, language=language), sentences)
    words, tokens = _number_words(sentences if segmented else map(space_characters, sentences))
    if not len(tokens):
        raise DataError("The text has no words, so there is no language model to estimate.")
    orders = _count(tokens, len(words), order)

    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        opened = functools.partial(gzip.open, compresslevel=3) if path.suffix == ".gz" else open
        with atomic_file(path) as partial, opened(partial, "wb") as file:
            for text in _arpa(words, orders):
                file.write(text.encode())
    except OSError as error:
        raise DataError(f"{path}: cannot be written: {error.strerror}. Choose another path.") from error
    return [len(grams.word) for grams in orders]
