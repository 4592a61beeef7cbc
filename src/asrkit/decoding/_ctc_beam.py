"""CTC prefix beam search (Hannun et al. 2014)."""

import heapq
import math
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from asrkit.decoding._beam import MARGIN, NO_SCORER, likeliest, ranked
from asrkit.decoding._labels import Decoded
from asrkit.text import NGramScorer, Scorer

# Most frames are blank. Unlike a hotword, an n-gram model hardly ever lifts a label from further below.
_NGRAM_MARGIN = 10.0


@dataclass(slots=True)
class _Prefix:
    labels: Decoded
    bonus: float
    scorer_state: Hashable
    in_blank: float  # The log probability of the alignments that end in a blank,
    in_label: float  # of those that end in the last label,
    total: float  # and of both.


def ctc_beam_search(
    log_probs: np.ndarray, blank: int, beam: int, scorer: Scorer | None = None
) -> list[Decoded]:
    """Up to `beam` sequences for `[T, V]`, scored by `log P(labels)` over all alignments plus the bonus."""
    margin = _NGRAM_MARGIN if isinstance(scorer, NGramScorer) else MARGIN
    candidates = likeliest(log_probs, beam, rescored=scorer is not None, without=blank, margin=margin)
    scorer = scorer or NO_SCORER
    prefixes = [_Prefix(Decoded(), 0.0, scorer.start(), 0.0, -math.inf, 0.0)]
    for frame, (row, labels) in enumerate(zip(log_probs, candidates, strict=True)):
        after = {prefix.labels.ids: _stay(prefix, row, blank) for prefix in prefixes}
        floor = min(map(_rank, after.values())) if len(after) == beam else -math.inf
        for prefix in prefixes:
            ids = prefix.labels.ids
            for label in labels:
                log_prob = row.item(label)
                # Only a blank separates a label from its repetition.
                path = log_prob + (prefix.in_blank if ids and ids[-1] == label else prefix.total)
                if known := after.get((*ids, label)):
                    if path > known.total:  # The times follow the likelier way in.
                        known.labels = prefix.labels.extended(label, log_prob, frame)
                    known.in_label = np.logaddexp(known.in_label, path)
                    known.total = np.logaddexp(known.total, path)
                    continue
                bonus, state = scorer.extend(prefix.scorer_state, label)
                if path + prefix.bonus + bonus > floor:
                    longer = prefix.labels.extended(label, log_prob, frame)
                    after[longer.ids] = _Prefix(longer, prefix.bonus + bonus, state, -math.inf, path, path)
        prefixes = heapq.nlargest(beam, after.values(), key=_rank)
    return ranked((_rank(prefix) + scorer.finish(prefix.scorer_state), prefix.labels) for prefix in prefixes)


def _rank(prefix: _Prefix) -> float:
    return prefix.total + prefix.bonus


def _stay(prefix: _Prefix, row: np.ndarray, blank: int) -> _Prefix:
    """The same labels one frame on: through a blank, or by holding the last label."""
    ids = prefix.labels.ids
    in_blank = prefix.total + row.item(blank)
    in_label = prefix.in_label + row.item(ids[-1]) if ids else -math.inf
    total = np.logaddexp(in_blank, in_label)
    return _Prefix(prefix.labels, prefix.bonus, prefix.scorer_state, in_blank, in_label, total)
