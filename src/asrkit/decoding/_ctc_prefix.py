"""The CTC probability that a transcript begins with given labels (Watanabe et al. 2017)."""

from typing import NamedTuple

import numpy as np


class Forward(NamedTuple):
    """Log probabilities `[T + 1]` that the first `t` frames spell a prefix and end in a blank, or at all."""

    last: int | None
    in_blank: np.ndarray
    total: np.ndarray


def _recur(entering: np.ndarray, staying: np.ndarray) -> np.ndarray:
    """Solve `x[t + 1] = logaddexp(x[t], entering[t]) + staying[t]` from `x[0] = -inf`, without a loop."""
    stayed = np.cumsum(staying, dtype=np.float64)
    return np.concatenate([[-np.inf], stayed + np.logaddexp.accumulate(entering - stayed + staying)])


class CTCPrefixScorer:
    """Scores the prefixes of one utterance, from its log probabilities `[T, V]`."""

    def __init__(self, log_probs: np.ndarray, blank: int) -> None:
        self._log_probs, self._blank = log_probs, blank

    def start(self) -> Forward:
        blanks = np.concatenate([[0.0], np.cumsum(self._log_probs[:, self._blank], dtype=np.float64)])
        return Forward(None, blanks, blanks)

    def _before(self, prefix: Forward, label: int) -> np.ndarray:
        return (prefix.in_blank if label == prefix.last else prefix.total)[:-1]

    def beginning(self, prefix: Forward, label: int) -> float:
        """The log probability of all transcripts that begin with the prefix and then `label`."""
        if label == self._blank:
            return -np.inf
        return np.logaddexp.reduce(self._before(prefix, label) + self._log_probs[:, label])

    def whole(self, prefix: Forward) -> float:
        """The log probability that the prefix is the whole transcript."""
        return prefix.total[-1]

    def extend(self, prefix: Forward, label: int) -> Forward:
        in_label = _recur(self._before(prefix, label), self._log_probs[:, label])
        in_blank = _recur(in_label[:-1], self._log_probs[:, self._blank])
        return Forward(label, in_blank, np.logaddexp(in_blank, in_label))
