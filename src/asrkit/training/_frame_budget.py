"""How many frames an encoder's blocks work on, when a CPU trains on batches with much padding.

XLA compiles a program for each size, so a shape of batch gets one row of frames, of one size, and its real
frames are laid into that. The size holds all but a few batches in a hundred, which run in two parts.
"""

import math

import numpy as np
import tensorflow as tf

from asrkit.data import Batch, Split, TrainingData
from asrkit.models import SpeechModel

# Room above the mean. With more, the spare frames would cost more than the batches that overflow.
_DEVIATIONS = 2
_LEAST_SAVING = 0.08  # Below this share of the frames, moving them takes as long as it saves.


class FrameBudget:
    def __init__(self, model: SpeechModel, data: TrainingData) -> None:
        self._model, self._data = model, data
        self._row_frames = {
            shape.samples: self._frames(lengths)
            for shape, lengths in zip(data.shapes(), data.row_lengths(), strict=True)
            if len(lengths)
        }

    def size(self, rows: int, samples: int) -> int:
        """The frames that the blocks work on for a batch of this shape."""
        width = int(self._frames([samples])[0])
        if (usual := self._row_frames.get(samples)) is None:
            return rows * width
        size = math.ceil(rows * usual.mean() + _DEVIATIONS * math.sqrt(rows) * usual.std())
        return min(max(size, width), rows * width)

    def is_worth_it(self, split: Split) -> bool:
        packed = padded = 0.0
        for rows, samples, _ in self._data.shapes(split):
            batches = len(self._row_frames.get(samples, ())) / rows
            packed += batches * self.size(rows, samples)
            padded += batches * rows * self._frames([samples])[0]
        return packed <= (1 - _LEAST_SAVING) * padded

    def parts(self, batch: Batch) -> list[Batch]:
        """`batch` or, if it has too many frames, batches of its shape that share its utterances out."""
        size, frames = self.size(*batch.audio.shape), self._frames(batch.audio_lengths)
        if frames.sum() <= size:
            return [batch]
        owners, part, used = [], 0, 0
        for count in frames:
            if used and used + count > size:
                part, used = part + 1, 0
            owners.append(part)
            used += count
        return [_with_rows(batch, np.equal(owners, number)) for number in range(part + 1)]

    def _frames(self, samples: np.ndarray | list[int]) -> np.ndarray:
        return np.asarray(self._model.output_lengths(np.asarray(samples)))


def _with_rows(batch: Batch, kept: np.ndarray) -> Batch:
    """The other rows become filler."""

    def masked(values: tf.Tensor, filler: int = 0) -> tf.Tensor:
        return tf.constant(np.where(kept, values, filler), values.dtype)

    return batch._replace(
        audio_lengths=masked(batch.audio_lengths),
        label_lengths=masked(batch.label_lengths),
        weights=masked(batch.weights),
        indices=masked(batch.indices, -1),
    )
