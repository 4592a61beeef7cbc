"""The batch plan: which utterances, at which speeds, make up each update. It reads no audio."""

import dataclasses
import enum
import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from asrkit.data._batch import Shape, Split
from asrkit.data._buckets import choose_buckets


def length_at_speed(samples: Any, speed: Any) -> Any:
    return np.maximum(np.rint(samples / speed), 1).astype(np.int64)


@dataclasses.dataclass(frozen=True)
class Draws:
    """Uses of utterances, each with everything that is random about it.

    All arrays are `[N]` or, where a row joins several utterances, `[N, K]` with lengths of 0 as padding.
    """

    indices: np.ndarray
    speeds: np.ndarray
    lengths: np.ndarray
    seeds: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: slice | np.ndarray) -> "Draws":
        return Draws(self.indices[which], self.speeds[which], self.lengths[which], self.seeds[which])

    def utterances(self) -> "Draws":
        """Those of all rows, in order: `[N]`."""
        return self[self.lengths > 0]


@dataclasses.dataclass(frozen=True)
class Epoch:
    """Update `i` is `sizes[i]` of the draws from `starts[i]` on, and has the shape of `buckets[i]`."""

    draws: Draws
    starts: np.ndarray
    sizes: np.ndarray
    buckets: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def update(self, number: int) -> tuple[Draws, int]:
        start = self.starts[number]
        return self.draws[start : start + self.sizes[number]], int(self.buckets[number])


class Stream(enum.IntEnum):
    UTTERANCE = enum.auto()
    SELECTION = enum.auto()
    MATES = enum.auto()
    UPDATES = enum.auto()
    WINDOWS = enum.auto()


class BatchPlan:
    """Every epoch's updates, as a pure function of these arguments and the epoch's number.

    Args:
        samples, label_counts: `[N]`, corpus after corpus.
        speed_factors: `[S]`, or `[S, N]` for each utterance's own. Each use draws one.
        corpus_sizes: How many of the N each corpus has.
        corpus_weights: Each corpus's share of an epoch's audio. `None`: every utterance once.
        batch_samples: The real audio wanted in an update.
        buckets: The most buckets to use. `None`: as few as padding allows.
    """

    def __init__(
        self,
        samples: np.ndarray,
        label_counts: np.ndarray,
        *,
        batch_samples: float,
        seed: int = 0,
        speed_factors: Sequence[float] | np.ndarray = (1.0,),
        corpus_sizes: Sequence[int] | None = None,
        corpus_weights: Sequence[float] | None = None,
        buckets: int | None = None,
    ) -> None:
        self._samples, self._label_counts, self._seed = samples, label_counts, seed
        speeds = np.asarray(speed_factors, np.float64).reshape(len(speed_factors), -1)
        self._speeds = np.broadcast_to(speeds, (len(speeds), len(samples)))
        sizes = np.asarray(corpus_sizes or [len(samples)])
        self._corpora = [range(end - size, end) for size, end in zip(sizes, sizes.cumsum(), strict=True)]
        self._quotas = sizes
        if corpus_weights is not None:
            audio = np.array([samples[corpus.start : corpus.stop].sum() for corpus in self._corpora])
            passes = np.asarray(corpus_weights) / sum(corpus_weights) * audio.sum() / audio
            self._quotas = np.maximum(np.rint(passes * sizes), 1).astype(np.int64)

        #: Each bucket's whole update, from the longest to the shortest.
        self.buckets = self._choose_shapes(batch_samples, buckets)
        self._lock = threading.Lock()
        # The pipeline reads ahead of the trainer: across several epochs, if they are short.
        self._epochs = functools.lru_cache(maxsize=2 + 100_000 // len(samples))(self._plan_epoch)

    def _choose_shapes(self, batch_samples: float, count: int | None) -> list[Shape]:
        lengths = [length_at_speed(self._samples, speed) for speed in self._speeds]
        sizes = [len(corpus) for corpus in self._corpora]
        uses = np.repeat(self._quotas / np.maximum(sizes, 1), sizes)
        shortest, labels = np.min(lengths, axis=0), self._label_counts
        return [
            Shape(bucket.rows, bucket.samples, int(labels[shortest <= bucket.samples].max(initial=1)))
            for bucket in choose_buckets(lengths, uses, batch_samples=batch_samples, count=count)
        ]

    def epoch(self, number: int) -> Epoch:
        with self._lock:
            return self._epochs(number)

    def shape(self, bucket: int, split: Split) -> Shape:
        whole = self.buckets[bucket]
        return whole._replace(rows=split._rows(whole.rows))

    def padding_share(self, split: Split, epoch: int = 0) -> float:
        plan = self.epoch(epoch)
        rows, samples, _ = np.array(self.buckets)[plan.buckets].T
        fed = split._micro_batches(plan.sizes, rows) * split.replicas * split._rows(rows) * samples
        return float(1 - plan.draws.lengths.sum() / fed.sum())

    def row_lengths(self, epoch: int) -> list[np.ndarray]:
        """For each bucket, the samples in each of its rows."""
        plan = self.epoch(epoch)
        lengths = plan.draws.lengths.reshape(len(plan.draws), -1).sum(1)
        order = np.argsort(plan.starts)
        buckets = np.repeat(plan.buckets[order], plan.sizes[order])
        return [lengths[buckets == bucket] for bucket in range(len(self.buckets))]

    def hardest_draws(self, shape: Shape) -> Draws:
        """Utterances that fill `shape` as far as any can: the one with the most labels, and the longest."""
        speeds, lengths = np.ones(len(self._samples)), np.zeros(len(self._samples), np.int64)
        for speed in np.sort(self._speeds, axis=0)[::-1]:
            at_speed = length_at_speed(self._samples, speed)
            fits = at_speed <= shape.samples
            speeds[fits], lengths[fits] = speed[fits], at_speed[fits]
        fitting = np.flatnonzero(lengths)
        wordiest = fitting[self._label_counts[fitting].argmax()]
        longest = fitting[np.argsort(-lengths[fitting], kind="stable")[: shape.rows]]
        indices = np.resize(np.r_[wordiest, longest[longest != wordiest]], shape.rows)
        return Draws(indices, speeds[indices], lengths[indices], indices % 2**31)

    def _plan_epoch(self, epoch: int) -> Epoch:
        draws = self._draw(epoch)
        mates = self._random(Stream.MATES, epoch, np.arange(len(draws)))
        order = np.argsort(mates)
        order = order[np.argsort(-draws.lengths[order], kind="stable")]

        # Each bucket fills its last update with the longest utterances of the next, which costs far less
        # than filler rows. So only one update in an epoch can be partial.
        updates, start = [], 0
        floors = [bucket.samples for bucket in self.buckets[1:]] + [0]
        for number, (bucket, floor) in enumerate(zip(self.buckets, floors, strict=True)):
            starts = np.arange(start, np.count_nonzero(draws.lengths > floor), bucket.rows)
            end = min(start + len(starts) * bucket.rows, len(draws))
            members = order[start:end]
            members[:] = members[np.argsort(mates[members])]
            sizes = np.minimum(bucket.rows, end - starts)
            updates.append(np.stack([starts, sizes, np.full_like(starts, number)], axis=1))
            start = end
        table = np.concatenate(updates)
        table = table[np.argsort(self._random(Stream.UPDATES, epoch, np.arange(len(table))))]
        return Epoch(draws[order], *table.T)

    def _draw(self, epoch: int) -> Draws:
        """A corpus is an endless row of shuffled passes, and each epoch takes the next `quota` from it."""
        chosen, randomness = [], []
        for corpus, quota in zip(self._corpora, self._quotas.tolist(), strict=True):
            start, end = epoch * quota, (epoch + 1) * quota
            while start < end:
                number, first = divmod(start, len(corpus))
                indices = np.arange(corpus.start, corpus.stop)
                if first or end - start < len(corpus):
                    shuffled = np.argsort(self._random(Stream.SELECTION, number, indices))
                    indices = indices[shuffled[first : first + end - start]]
                chosen.append(indices)
                randomness.append(self._random(Stream.UTTERANCE, number, indices))
                start += len(indices)
        indices, bits = np.concatenate(chosen), np.concatenate(randomness)
        speeds = self._speeds[(bits & 0xFFFFFFFF) % len(self._speeds), indices]
        seeds = (bits >> 33).astype(np.int64)
        return Draws(indices, speeds, length_at_speed(self._samples[indices], speeds), seeds)

    def _random(self, stream: Stream, number: int, counters: np.ndarray) -> np.ndarray:
        """64 bits per counter, by SplitMix64. NumPy's generators may change between releases; this cannot."""
        state = np.zeros(1, np.uint64)
        for key in np.uint64(self._seed % 2**64), np.uint64(stream), np.uint64(number), counters:
            state = state + (np.asarray(key, np.uint64).reshape(-1) + 1) * 0x9E3779B97F4A7C15
            state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9
            state = (state ^ state >> 27) * 0x94D049BB133111EB
            state ^= state >> 31
        return state
