"""Back-off n-gram models."""

import os
from collections.abc import Sequence

from asrkit.text._arpa import SENTENCE_START, UNKNOWN_WORD
from asrkit.text._arpa_cache import read_arpa_cached


class NGramModel:
    """A back-off model read from an ARPA file, gzipped or not. It keeps 16 bytes for each n-gram.

    A large file is parsed once, and from then on is loaded from the user's cache folder.

    Attributes:
        order: the length of its longest n-grams.
        unigrams: each word's natural-log probability with no context.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.order, self.unigrams, self._keys, self._weights = read_arpa_cached(os.fspath(path))
        self._ids = {word: index for index, word in enumerate(self.unigrams)}
        self._rarest = min((p for word, p in self.unigrams.items() if word != SENTENCE_START), default=0.0)

    def _find(self, ids: tuple[int, ...]) -> list[float] | None:
        key = hash(ids)
        row = self._keys.searchsorted(key)
        return self._weights[row].tolist() if row < len(self._keys) and self._keys[row] == key else None

    def log_probability(self, word: str, history: Sequence[str] = ()) -> float:
        """The natural log of P(word | history). A sentence's history begins with "<s>".

        A word outside the vocabulary counts as "<unk>" or, in a model without that, as its rarest word.
        """
        unknown = self._ids.get(UNKNOWN_WORD, len(self._ids))
        ids = tuple(self._ids.get(each, unknown) for each in (*history, word)[-self.order :])
        backoff = 0.0
        for start in range(len(ids)):
            if ngram := self._find(ids[start:]):
                return backoff + ngram[0]
            if context := self._find(ids[start:-1]):
                backoff += context[1]
        return backoff + self._rarest
