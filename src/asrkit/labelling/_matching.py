"""Matching a loose transcript to the words that a teacher heard, where either may lack whole passages.

It is Gotoh's alignment with two states. In one, words are paired by how alike they are spelled, and a word
with no partner has a price. In the other, any number of words on both sides are passed over for free. Going
in and out of that state is cheapest at a pause, since that is where passages begin and end.
"""

import bisect
import enum
from collections import Counter
from collections.abc import Sequence

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Indel

_SAME, _MISHEARD, _UNPAIRED = 100, -40, -70
_SKIP_AT_PAUSE, _SKIP_IN_SPEECH = -30, -125  # At each of its two ends.
_SPLIT_CELLS, _MAX_CELLS = 1 << 22, 1 << 25
_ANCHOR_WORDS = 3


class Move(enum.Enum):
    """A step through both lists: the written and the heard words that it takes, and whether it skips."""

    PAIR = 1, 1, False
    WRITTEN = 1, 0, False
    HEARD = 0, 1, False
    SKIP_WRITTEN = 1, 0, True
    SKIP_HEARD = 0, 1, True

    def __init__(self, written: int, heard: int, skips: bool) -> None:
        self.written, self.heard, self.skips = written, heard, skips


def match(written: Sequence[str], heard: Sequence[str], pauses: Sequence[float]) -> list[Move]:
    """The best way through both. `pauses` is from 0 to 1, before each heard word and after the last."""
    cells = len(written) * len(heard)
    if cells > _SPLIT_CELLS and (anchors := _anchors(written, heard)):
        i, j = anchors[len(anchors) // 2]
        before = match(written[:i], heard[:j], pauses[: j + 1])
        return before + match(written[i:], heard[j:], pauses[j:])
    if not 0 < cells <= _MAX_CELLS:  # Thousands of words, and no three in a row agree.
        return [Move.SKIP_WRITTEN] * len(written) + [Move.SKIP_HEARD] * len(heard)
    switch = np.interp(pauses, [0, 1], [_SKIP_IN_SPEECH, _SKIP_AT_PAUSE]).astype(np.int32)
    return _best_moves(_pair_scores(written, heard), switch)


def _anchors(written: Sequence[str], heard: Sequence[str]) -> list[tuple[int, int]]:
    """Places inside runs of words that each side has just once: the most that are in order on both."""
    in_written, in_heard = _unique_runs(written), _unique_runs(heard)
    shared = [(i + 1, in_heard[run] + 1) for run, i in in_written.items() if run in in_heard]
    # The longest increasing subsequence. `ends[n]` is the last link of the best chain of n + 1.
    ends: list[int] = []
    previous: list[int | None] = []
    for index, (_, j) in enumerate(shared):
        length = bisect.bisect_left(ends, j, key=lambda end: shared[end][1])
        previous.append(ends[length - 1] if length else None)
        ends[length : length + 1] = [index]
    chain, link = [], ends[-1] if ends else None
    while link is not None:
        chain.append(shared[link])
        link = previous[link]
    return chain[::-1]


def _unique_runs(words: Sequence[str]) -> dict[tuple[str, ...], int]:
    runs = [tuple(words[start : start + _ANCHOR_WORDS]) for start in range(len(words) - _ANCHOR_WORDS + 1)]
    counts = Counter(runs)
    return {run: start for start, run in enumerate(runs) if counts[run] == 1}


def _pair_scores(written: Sequence[str], heard: Sequence[str]) -> np.ndarray:
    """`[written, heard]`."""
    likeness = process.cdist(written, heard, scorer=Indel.normalized_similarity)
    return np.maximum(_SAME * (2 * likeness - 1), _MISHEARD).astype(np.int8)


def _best_moves(pairs: np.ndarray, switch: np.ndarray) -> list[Move]:
    """`switch` is the price of changing state before each heard word, and after the last."""
    rows, columns = pairs.shape
    # The best score of the first i written and j heard words, ending in each state.
    matching, skipping = np.full((2, rows + 1, columns + 1), np.iinfo(np.int32).min // 2, np.int32)
    unpaired = _UNPAIRED * np.arange(columns + 1, dtype=np.int32)

    def with_unpaired(row: np.ndarray) -> np.ndarray:
        return np.maximum.accumulate(row - unpaired) + unpaired

    matching[0, 0] = 0
    for i in range(rows + 1):
        row = matching[i]
        if i:
            row = matching[i - 1] + _UNPAIRED
            row[1:] = np.maximum(row[1:], matching[i - 1, :-1] + pairs[i - 1])
        row = with_unpaired(row)
        skipping[i] = np.maximum.accumulate(np.maximum(row + switch, skipping[max(i - 1, 0)]))
        matching[i] = with_unpaired(np.maximum(row, skipping[i] + switch))

    moves, i, j, skips = [], rows, columns, False
    while i or j:
        if skips and skipping[i, j] != matching[i, j] + switch[j]:
            move = Move.SKIP_WRITTEN if i and skipping[i, j] == skipping[i - 1, j] else Move.SKIP_HEARD
        elif not skips and i and j and matching[i, j] == matching[i - 1, j - 1] + pairs[i - 1, j - 1]:
            move = Move.PAIR
        elif not skips and i and matching[i, j] == matching[i - 1, j] + _UNPAIRED:
            move = Move.WRITTEN
        elif not skips and j and matching[i, j] == matching[i, j - 1] + _UNPAIRED:
            move = Move.HEARD
        else:
            skips = not skips
            continue
        moves.append(move)
        i, j = i - move.written, j - move.heard
    return moves[::-1]
