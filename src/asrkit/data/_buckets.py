"""Choosing length buckets from the data. Each is one shape to compile, so fewer are better."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

MAX_BUCKETS = 16
_PADDING_TARGET = 0.095
_UPDATES_PER_BUCKET = 3  # With fewer in an epoch, a shape costs more to compile than it saves.
_WORTH_A_SHAPE = 0.005
_MAX_PADDED = 1.25  # Of the batch's size: keeps a bucket of very unequal lengths within memory.
_BINS = 768

# Rows are rounded to the first multiple that changes them by no more than its share,
# so that 2, 4, 8 or more replicas divide an update without filler.
_ROW_MULTIPLES = ((64, 0.05), (32, 0.05), (16, 0.07), (8, 0.1), (4, 0.1), (2, 0.2))


@dataclasses.dataclass(frozen=True)
class Bucket:
    """Updates of `rows` utterances, padded to `samples`."""

    rows: int
    samples: int


def choose_buckets(
    lengths: Sequence[np.ndarray], uses: np.ndarray, *, batch_samples: float, count: int | None
) -> list[Bucket]:
    """Buckets from the longest to the shortest: `count` of them at most, or else as few as padding allows.

    Args:
        lengths: For each speed, the utterances' samples, `[N]`.
        uses: `[N]`, how often each is expected in an epoch.
        batch_samples: The real audio wanted in an update.
    """
    histogram = _Histogram(lengths, uses)
    is_fixed = len(lengths) == 1 and bool(np.all(uses == 1))
    affordable = int(histogram.audio[-1] / batch_samples / _UPDATES_PER_BUCKET)
    layouts = []
    for cuts in histogram.best_cuts(count or min(max(affordable, 1), MAX_BUCKETS)):
        buckets, padding = histogram.lay_out(cuts, batch_samples, is_fixed)
        if count is None and padding <= _PADDING_TARGET:
            return buckets
        layouts.append((buckets, padding))
    if count is not None:
        return layouts[-1][0]
    return min(layouts, key=lambda layout: layout[1] + _WORTH_A_SHAPE * len(layout[0]))[0]


class _Histogram:
    """An epoch's expected lengths. `count[i]` and `audio[i]` are sums over the first `i` bins."""

    def __init__(self, lengths: Sequence[np.ndarray], uses: np.ndarray) -> None:
        shortest, longest = min(each.min() for each in lengths), max(each.max() for each in lengths)
        edges = np.geomspace(shortest, longest, _BINS)[:-1]
        count, audio, top = np.zeros(_BINS), np.zeros(_BINS), np.zeros(_BINS, np.int64)
        for each in lengths:
            bins = np.searchsorted(edges, each)
            count += np.bincount(bins, uses, _BINS) / len(lengths)
            audio += np.bincount(bins, uses * each, _BINS) / len(lengths)
            np.maximum.at(top, bins, each)
        used = top > 0
        self.top = np.r_[0, top[used]]
        self.count, self.audio = np.r_[0, count[used].cumsum()], np.r_[0, audio[used].cumsum()]

    def best_cuts(self, most: int) -> Iterator[list[int]]:
        """For 1, 2, ... buckets, the bin edges that give the least padding, from the top down to 0."""
        bins = len(self.top) - 1
        padded = (self.count[None, :] - self.count[:, None]) * self.top[None, :]  # [from edge, to edge]
        padded[np.tril_indices(bins + 1)] = np.inf
        least = np.r_[0, np.full(bins, np.inf)]
        choices = []
        for _ in range(min(most, bins)):
            total = least[:, None] + padded
            choices.append(total.argmin(axis=0))
            least = total.min(axis=0)
            cuts = [bins]
            for choice in reversed(choices):
                cuts.append(int(choice[cuts[-1]]))
            yield cuts

    def lay_out(self, cuts: list[int], batch_samples: float, is_fixed: bool) -> tuple[list[Bucket], float]:
        """The buckets between `cuts`, and their padding share when filled as the plan fills them."""
        buckets, fed = [], 0.0
        left = round(self.count[-1], 6)
        for top, bottom in itertools.pairwise(cuts):
            own = round(left - self.count[bottom], 6)
            if own <= 0:
                continue
            samples = int(self.top[top])
            mean = (self.audio[top] - self.audio[bottom]) / (self.count[top] - self.count[bottom])
            rows = _even_rows(min(batch_samples / mean, _MAX_PADDED * batch_samples / samples))
            rows = min(rows, math.ceil(left))
            taken = math.ceil(own / rows) * rows
            if taken >= left and not is_fixed:
                taken = math.ceil(left) + rows - 1  # The epoch's one partial update, at its emptiest.
            buckets.append(Bucket(rows, samples))
            fed += taken * samples
            left -= taken
        return buckets, 1 - self.audio[-1] / fed


def _even_rows(ideal: float) -> int:
    for multiple, tolerance in _ROW_MULTIPLES:
        rows = round(ideal / multiple) * multiple
        if abs(rows - ideal) <= tolerance * ideal:
            return rows
    return max(round(ideal), 1)
