"""Prepared corpora, filtered, planned and served as updates."""

import itertools
import math
import os
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from asrkit._left_out import MAX_SKIPPED_SHARE, TooMuchSkippedError
from asrkit.corpora import Problem
from asrkit.data._augment import Augmenter, Noise, Reverb
from asrkit.data._batch import Batch, Position, Shape, Split, Update
from asrkit.data._filter import LengthRule, Limits, select
from asrkit.data._joining import JoinedPlan
from asrkit.data._labels import LabelFormat, Spoken
from asrkit.data._plan import BatchPlan, Draws
from asrkit.data._screening import screen_dev
from asrkit.errors import ConfigError, DataError
from asrkit.shards import Shards
from asrkit.text import Tokenizer

if TYPE_CHECKING:
    from asrkit.data._pipeline import Pipeline

_UNSPLIT, _BEGINNING = Split(), Position()
_MOST_WINDOW_LABELS = 4096

# What the memory of one row grows with: the transducer's lattice, attention, frames, and labels.
_ROW_COSTS: tuple[Callable[[Shape], int], ...] = (
    lambda shape: shape.samples * shape.labels,
    lambda shape: shape.samples**2,
    lambda shape: shape.samples,
    lambda shape: shape.labels,
)


class TrainingData:
    """An endless, reproducible sequence of updates. Its usable utterances are numbered from 0.

    Args:
        shards: The corpora, from `prepare`, or their folders.
        dev: The corpora that the run is scored on, likewise.
        screen: Leave out what is spoiled, in dev too, and training rows that are also in dev; and draw only
            speeds that fit. Without it, an utterance has to fit the model at every speed.
        batch_seconds: The real audio wanted in an update, over all devices.
        corpus_weights: Each corpus's share of an epoch's audio. By default, every utterance is used once.
        speed_factors: Each use of an utterance draws one.
        min_seconds, max_seconds, max_target_length: Utterances beyond these, as recorded, are left out.
        max_skipped_share: The share that may be left out, unreadable entries included.
        length_rule: The model's own limits; see docs/data.md.
        labelled: False if the transcripts are not needed, and so may all be empty.
        buckets: The most length buckets, or "auto" for the fewest that keep padding under 10%.
        join_seconds: Join utterances of one language into windows of up to this length, anew in each epoch.
        label_format: How texts become labels, if the model reads more than their tokens.
        cache_dir: Where the folders of `noise` and `reverb` are prepared.

    Attributes:
        dev: The dev corpora, without what is left out.
        skipped: All that is left out.
        folders: The shards' folders, under "train", "dev" and, if used, "noise" and "reverb".

    Raises:
        DataError: Too much would be left out. The error's `skipped` lists it.
    """

    def __init__(
        self,
        shards: Sequence[Shards | str | os.PathLike[str]],
        *,
        tokenizer: Tokenizer,
        batch_seconds: float,
        dev: Sequence[Shards | str | os.PathLike[str]] = (),
        screen: bool = True,
        seed: int = 0,
        corpus_weights: Sequence[float] | None = None,
        speed_factors: Sequence[float] = (1.0,),
        min_seconds: float = 0.0,
        max_seconds: float | None = None,
        max_target_length: int | None = None,
        max_skipped_share: float = MAX_SKIPPED_SHARE,
        length_rule: LengthRule | None = None,
        labelled: bool = True,
        buckets: int | Literal["auto"] = "auto",
        join_seconds: float | None = None,
        label_format: LabelFormat | None = None,
        noise: Noise | None = None,
        reverb: Reverb | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._shards, self.dev = list(map(_opened, shards)), list(map(_opened, dev))
        train, self._label_format = self._shards, label_format or LabelFormat(tokenizer)
        _check_arguments(train, batch_seconds, corpus_weights, speed_factors, buckets)
        self.sample_rate = train[0].sample_rate
        limits = Limits(
            min_seconds,
            max_seconds,
            max_target_length,
            max_skipped_share,
            length_rule,
            labelled,
            joined=join_seconds is not None,
            screen=screen,
        )
        self.skipped: list[Problem] = []
        if screen:
            self.dev, self.skipped = screen_dev(self.dev, train, max_skipped_share)
        self._kept = select(train, self._label_format, limits, speed_factors, self.dev)
        self.skipped[:0] = self._kept.skipped
        self.seconds = int(self._kept.samples.sum()) / self.sample_rate
        self.longest_seconds = max(int(self._kept.samples.max()) / self.sample_rate, join_seconds or 0.0)

        sizes = np.bincount(self._kept.corpora, minlength=len(shards)).tolist()
        if corpus_weights is not None and 0 in sizes:
            error = TooMuchSkippedError(
                f"{train[sizes.index(0)].source} has a weight, but no usable utterance. "
                "Remove it from data.train, or relax the limits that leave its utterances out."
            )
            error.skipped = self.skipped
            raise error
        self._plan = self._make_plan(
            join_seconds,
            limits,
            batch_samples=batch_seconds * self.sample_rate,
            seed=seed,
            speed_factors=self._kept.speeds,
            corpus_sizes=sizes,
            corpus_weights=corpus_weights,
            buckets=None if buckets == "auto" else buckets,
        )
        self._augment = Augmenter(
            sample_rate=self.sample_rate, noise=noise, reverb=reverb, cache_dir=cache_dir
        )
        self.folders = {"train": [each.path for each in train], "dev": [each.path for each in self.dev]}
        self.folders |= self._augment.folders

    def _make_plan(self, join_seconds: float | None, limits: Limits, **options: Any) -> BatchPlan:
        kept = self._kept
        if join_seconds is None:
            return BatchPlan(kept.samples, kept.label_counts, **options)
        if not 0 < join_seconds < math.inf:
            raise ConfigError(f"join_seconds is {join_seconds}; it must be positive.")
        samples = round(join_seconds * self.sample_rate)
        languages = [shards.languages[row] for shards, row in map(self._locate, range(len(self)))]
        return JoinedPlan(
            kept.samples,
            kept.label_counts,
            languages=np.unique(languages, return_inverse=True)[1],
            window_samples=samples,
            window_labels=_most_labels(samples, join_seconds, limits),
            **options,
        )

    def __len__(self) -> int:
        return len(self._kept.rows)

    def utterance_id(self, index: int) -> str:
        shards, row = self._locate(index)
        return shards.ids[row]

    def text(self, index: int) -> str:
        shards, row = self._locate(index)
        return shards.texts[row]

    def updates_in_epoch(self, epoch: int) -> int:
        """It varies a little from epoch to epoch when speeds or corpus weights are drawn."""
        return len(self._plan.epoch(epoch))

    def padding_share(self, split: Split = _UNSPLIT, epoch: int = 0) -> float:
        """The share of the samples fed to the model that are padding or filler rows."""
        return self._plan.padding_share(split, epoch)

    def shapes(self, split: Split = _UNSPLIT) -> list[Shape]:
        """Every (rows, samples, labels) that a batch can have in any epoch, the longest first."""
        return [self._plan.shape(bucket, split) for bucket in range(len(self._plan.buckets))]

    def row_lengths(self, epoch: int = 0) -> list[np.ndarray]:
        """For each of `shapes`, the samples in each row that the epoch gives it, but for filler."""
        return self._plan.row_lengths(epoch)

    def worst_batches(self, split: Split = _UNSPLIT) -> list[Batch]:
        """A full batch of real utterances for each shape that may need the most memory."""
        shapes = self.shapes(split)
        worst = [max(shapes, key=lambda shape: shape.rows * cost(shape)) for cost in _ROW_COSTS]
        return [self._full_batch(shape) for shape in dict.fromkeys(worst)]

    def covering_batch(self, split: Split = _UNSPLIT) -> Batch:
        """The longest utterances, in as many rows as make a batch that needs no less memory than any."""
        shapes = self.shapes(split)
        longest = shapes[0]
        rows = max(-(-shape.rows * cost(shape) // cost(longest)) for shape in shapes for cost in _ROW_COSTS)
        return self._full_batch(longest._replace(rows=rows))

    def sample_audio(self, count: int) -> list[np.ndarray]:
        """Up to `count` waveforms as recorded, spread evenly over the corpora."""
        indices = np.linspace(0, len(self), min(count, len(self)), endpoint=False).astype(np.int64)
        return [shards.audio(row) for shards, row in map(self._locate, indices)]

    def updates(self, split: Split = _UNSPLIT, start: Position = _BEGINNING) -> Generator[Update, None, None]:
        """The updates from `start` on, without end. `close()` stops the reading."""
        if min(start) < 0 or start.update >= self.updates_in_epoch(start.epoch):
            raise DataError(
                f"There is no update {start.update} in epoch {start.epoch} of this data. "
                "Resume with the corpora and the settings that the position came from."
            )
        return self._pipeline(split).updates(start, self.sample_rate)

    def _full_batch(self, shape: Shape) -> Batch:
        from asrkit.data._pipeline import as_tensors

        return as_tensors(self._collate(self._plan.hardest_draws(shape), shape))

    def _pipeline(self, split: Split) -> "Pipeline":
        from asrkit.data._pipeline import Pipeline

        return Pipeline(self._plan, split, self._collate)

    def _locate(self, index: int) -> tuple[Shards, int]:
        if index < 0:
            raise IndexError(f"{index} is not an utterance: filler rows have index -1.")
        return self._shards[self._kept.corpora[index]], int(self._kept.rows[index])

    def _collate(self, draws: Draws, shape: Shape) -> Batch:
        batch = Batch(
            audio=np.zeros((shape.rows, shape.samples), np.float32),
            audio_lengths=np.zeros(shape.rows, np.int32),
            labels=np.zeros((shape.rows, shape.labels), np.int32),
            label_lengths=np.zeros(shape.rows, np.int32),
            weights=np.zeros(shape.rows, np.float32),
            seeds=np.zeros(shape.rows, np.int64),
            indices=np.full(shape.rows, -1, np.int64),
        )
        for row in range(len(draws)):
            members = draws[row : row + 1].utterances()
            labels = self._fill_row(members, batch.audio[row])
            batch.labels[row, : len(labels)], batch.label_lengths[row] = labels, len(labels)
            batch.audio_lengths[row], batch.weights[row] = members.lengths.sum(), 1
            batch.seeds[row], batch.indices[row] = members.seeds[0], members.indices[0]
        return batch

    def _fill_row(self, members: Draws, audio: np.ndarray) -> list[int]:
        """Write the utterances into `audio`, one after another, and give their labels."""
        spoken = []
        for number, (start, end) in enumerate(itertools.pairwise([0, *members.lengths.cumsum().tolist()])):
            shards, stored = self._locate(members.indices[number])
            audio[start:end] = self._augment(
                shards.audio(stored),
                speed=members.speeds[number],
                length=end - start,
                seed=members.seeds[number],
            )
            spoken.append(Spoken(shards.texts[stored], start / self.sample_rate, end / self.sample_rate))
        return self._label_format(spoken, shards.languages[stored], int(members.seeds[0]))


def _opened(shards: Shards | str | os.PathLike[str]) -> Shards:
    if not isinstance(shards, Shards):
        shards = Shards(shards)
        shards.verify()
    return shards


def _most_labels(samples: int, seconds: float, limits: Limits) -> int:
    """The most labels that the settings and the model allow in a window."""
    labels = np.arange(1, (limits.max_target_length or _MOST_WINDOW_LABELS) + 1)
    lengths, allowed = np.full_like(labels, samples), np.ones(len(labels), bool)
    rules = limits.length_rule(lengths, labels, np.zeros_like(labels), lengths) if limits.length_rule else []
    for applies, reason, _ in rules:
        if applies.all():
            raise ConfigError(f"data.join_seconds is {seconds:g}, and such a window is {reason}. Change it.")
        allowed &= ~applies
    return int(labels[allowed].max())


def _check_arguments(
    shards: Sequence[Shards],
    batch_seconds: float,
    corpus_weights: Sequence[float] | None,
    speed_factors: Sequence[float],
    buckets: int | str,
) -> None:
    if not shards:
        raise ConfigError("There is no corpus to train on. Set data.train.")
    if len({each.sample_rate for each in shards}) > 1:
        rates = ", ".join(f"{each.path} has {each.sample_rate} Hz" for each in shards)
        raise DataError(f"The corpora differ in sample rate: {rates}. Prepare them at one rate.")
    if not 0 < batch_seconds < math.inf:
        raise ConfigError(f"batch_seconds is {batch_seconds}; it must be positive.")
    if corpus_weights is not None and (
        len(corpus_weights) != len(shards) or not all(0 < weight < math.inf for weight in corpus_weights)
    ):
        raise ConfigError(
            f"The corpus weights are {list(corpus_weights)}; "
            f"give a positive one for each of the {len(shards)} corpora."
        )
    if not len(speed_factors) or not all(0.5 <= speed <= 2 for speed in speed_factors):
        raise ConfigError(
            f"speed_factors is {list(speed_factors)}; give factors from 0.5 to 2, such as [0.9, 1.0, 1.1]."
        )
    if buckets != "auto" and not (isinstance(buckets, int) and buckets >= 1):
        raise ConfigError(f'buckets is {buckets!r}; give "auto" or a positive whole number.')
