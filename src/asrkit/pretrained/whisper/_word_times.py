"""When each token is said, by dynamic time warping over cross-attention, as in Whisper's own code."""

import numpy as np

_MEDIAN_WIDTH = 7


def token_starts(attention: np.ndarray) -> np.ndarray:
    """The first frame `[U]` of each position, from the alignment heads' weights `[U, A, T]`."""
    similarity = np.zeros((attention.shape[0], attention.shape[2]))
    for weights in attention.transpose(1, 0, 2):
        spread = np.maximum(weights.std(0), np.finfo(np.float32).tiny)
        similarity += _median_filtered((weights - weights.mean(0)) / spread)
    return warp(-similarity)


def _median_filtered(x: np.ndarray) -> np.ndarray:
    reach = _MEDIAN_WIDTH // 2
    if x.shape[1] <= reach:
        return x
    padded = np.pad(x, [(0, 0), (reach, reach)], "reflect")
    return np.sort(np.lib.stride_tricks.sliding_window_view(padded, _MEDIAN_WIDTH, 1))[:, :, reach]


def warp(costs: np.ndarray) -> np.ndarray:
    """Where the cheapest path through `[U, T]` enters each row. It moves right, down or both at once."""
    rows, columns = costs.shape
    totals = np.full((rows + 1, columns + 1), np.inf)
    totals[0, 0] = 0.0
    entries = np.empty((rows, columns), int)  # Where the best path to each cell entered its row.
    for row, cost in enumerate(costs):
        walked = np.cumsum(cost)
        entering = np.minimum(totals[row, :-1], totals[row, 1:]) - (walked - cost)
        best = np.minimum.accumulate(entering)
        entries[row] = np.maximum.accumulate(np.where(entering == best, np.arange(columns), 0))
        totals[row + 1, 1:] = best + walked
    starts, column = np.empty(rows, int), columns - 1
    for row in reversed(range(rows)):
        column = starts[row] = entries[row, column]
        if totals[row, column] < totals[row, column + 1]:
            column -= 1
    return starts
