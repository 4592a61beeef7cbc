"""How many frames an encoder's blocks work on, when a CPU trains on batches with much padding.

A batch's real frames are laid into one row, and XLA compiles the blocks for each size of that row. So a small
encoder gets one size for a shape of batch, and the rare batch that overflows it runs in parts. A large one,
whose update takes about as long as a compilation, gets the least of several sizes that holds the batch.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from asrkit.data import Batch, Split, TrainingData
from asrkit.models import SpeechModel

_LARGE_ENCODER = 50_000_000  # Weights.
_SIZES = 8  # For a large encoder: the equal steps up to the padded batch's frames.
_DEVIATIONS = 2  # For a small one. With more room, spare frames would cost more than overflows do.
_LEAST_SAVING = 0.08  # Below this share of the frames, moving them takes as long as it saves.


class _Bucket(NamedTuple):
    """An epoch's utterances of one shape, and their frames."""

    utterances: int
    mean: float
    deviation: float


class FrameBudget:
    def __init__(self, model: SpeechModel, data: TrainingData) -> None:
        self._model, self._data = model, data
        self._is_large = sum(math.prod(w.shape) for w in model.encoder.weights) >= _LARGE_ENCODER
        self._buckets = {
            shape.samples: _Bucket(len(lengths), frames.mean(), frames.std())
            for shape, lengths in zip(data.shapes(), data.row_lengths(), strict=True)
            if len(frames := self._frames(lengths))
        }

    def size(self, batch: Batch) -> int:
        """The frames that the blocks work on."""
        rows, samples = batch.audio.shape
        padded = self._padded(rows, samples)
        if self._is_large:
            step = math.ceil(padded / _SIZES)
            return min(max(math.ceil(self._frames(batch.audio_lengths).sum() / step), 1) * step, padded)
        return self._only_size(rows, samples) if samples in self._buckets else padded

    def is_worth_it(self, split: Split) -> bool:
        all_packed = all_padded = 0.0
        for rows, samples, _ in self._data.shapes(split):
            if bucket := self._buckets.get(samples):
                padded = self._padded(rows, samples)
                mean_size = min(rows * bucket.mean + padded / _SIZES / 2, padded)
                packed = mean_size if self._is_large else self._only_size(rows, samples)
                all_packed += packed * bucket.utterances / rows
                all_padded += padded * bucket.utterances / rows
        return all_packed <= (1 - _LEAST_SAVING) * all_padded

    def parts(self, batch: Batch) -> list[Batch]:
        """`batch` or, if it has too many frames, batches of its shape that share its utterances out."""
        size, frames = self.size(batch), self._frames(batch.audio_lengths)
        if frames.sum() <= size:
            return [batch]
        owners, part, used = [], 0, 0
        for count in frames:
            if used and used + count > size:
                part, used = part + 1, 0
            owners.append(part)
            used += count
        return [_with_rows(batch, np.equal(owners, number)) for number in range(part + 1)]

    def _only_size(self, rows: int, samples: int) -> int:
        bucket = self._buckets[samples]
        size = math.ceil(rows * bucket.mean + _DEVIATIONS * math.sqrt(rows) * bucket.deviation)
        return min(max(size, self._padded(1, samples)), self._padded(rows, samples))

    def _padded(self, rows: int, samples: int) -> int:
        return rows * int(self._frames([samples])[0])

    def _frames(self, samples: np.ndarray | list[int]) -> np.ndarray:
        return np.asarray(self._model.output_lengths(np.asarray(samples)))


def _with_rows(batch: Batch, kept: np.ndarray) -> Batch:
    """The other rows become filler. Rows keep their places, and so their dropout masks."""

    def masked(values: tf.Tensor, filler: int = 0) -> tf.Tensor:
        return tf.constant(np.where(kept, values, filler), values.dtype)

    return batch._replace(
        audio_lengths=masked(batch.audio_lengths),
        label_lengths=masked(batch.label_lengths),
        weights=masked(batch.weights),
        indices=masked(batch.indices, -1),
    )
