"""A batch plan whose rows are windows: utterances in one language, one after another."""

from typing import Any

import numpy as np

from asrkit.data._batch import Shape
from asrkit.data._plan import BatchPlan, Draws, Epoch, Stream, length_at_speed

# These have a random length, so that the model still learns to stop where the speech does.
_SHORT_WINDOW_SHARE = 0.25
_SPARE_LABELS = 1.3  # Room in a window, over what a corpus needs on average.


class JoinedPlan(BatchPlan):
    """Every epoch joins its utterances anew. All updates have one shape, and draws are `[windows, K]`.

    Args:
        languages: `[N]`, a number for each utterance's language.
        window_samples, window_labels: The most that is joined. A longer utterance gets a window to itself.
        **options: As for `BatchPlan`. An update has the windows that `batch_samples` could fill.
    """

    def __init__(
        self,
        samples: np.ndarray,
        label_counts: np.ndarray,
        *,
        languages: np.ndarray,
        window_samples: int,
        window_labels: int,
        **options: Any,
    ) -> None:
        self._languages, self._window_samples, self._window_labels = languages, window_samples, window_labels
        super().__init__(samples, label_counts, **options)

    def _choose_shapes(self, batch_samples: float, count: int | None) -> list[Shape]:
        by_language = (np.bincount(self._languages, x) for x in (self._label_counts, self._samples))
        labels_per_sample = np.divide(*by_language).max() * self._speeds.max()
        usual = min(int(_SPARE_LABELS * labels_per_sample * self._window_samples), self._window_labels)
        longest = int(length_at_speed(self._samples, self._speeds).max())
        rows = max(round(batch_samples / self._window_samples), 1)
        return [Shape(rows, max(self._window_samples, longest), max(usual, int(self._label_counts.max()), 1))]

    def _plan_epoch(self, epoch: int) -> Epoch:
        draws = self._draw(epoch)
        bits = self._random(Stream.MATES, epoch, np.arange(len(draws)))
        draws = draws[np.lexsort([bits, self._languages[draws.indices]])]
        shares = self._random(Stream.WINDOWS, epoch, np.arange(len(draws))) / 2.0**64
        room = np.minimum(shares / _SHORT_WINDOW_SHARE, 1) * self._window_samples

        windows = self._windows(draws, room)
        windows = windows[np.argsort(self._random(Stream.UPDATES, epoch, np.arange(len(windows))))]
        rows = self.buckets[0].rows
        starts = np.arange(0, len(windows), rows)
        return Epoch(windows, starts, np.minimum(rows, len(windows) - starts), np.zeros_like(starts))

    def _windows(self, draws: Draws, room: np.ndarray) -> Draws:
        """Fill windows in order. One that opens with draw `i` has `room[i]` samples."""
        languages, labels = (
            self._languages[draws.indices].tolist(),
            self._label_counts[draws.indices].tolist(),
        )
        windows, places = np.zeros(len(draws), np.int64), np.zeros(len(draws), np.int64)
        window, first, samples_left, labels_left = -1, 0, -1.0, 0
        for index, length in enumerate(draws.lengths.tolist()):
            if length > samples_left or labels[index] > labels_left or languages[index] != languages[first]:
                window, first = window + 1, index
                samples_left, labels_left = room[index], self.buckets[0].labels
            windows[index], places[index] = window, index - first
            samples_left, labels_left = samples_left - length, labels_left - labels[index]

        def laid_out(values: np.ndarray) -> np.ndarray:
            table = np.zeros((window + 1, places.max() + 1), values.dtype)
            table[windows, places] = values
            return table

        return Draws(*map(laid_out, (draws.indices, draws.speeds, draws.lengths, draws.seeds)))

    def hardest_draws(self, shape: Shape) -> Draws:
        """The first epoch's window with the most labels, and its longest ones."""
        windows = self.epoch(0).draws
        labels = np.where(windows.lengths > 0, self._label_counts[windows.indices], 0).sum(1)
        longest = np.argsort(-windows.lengths.sum(1), kind="stable")
        return windows[np.resize(np.r_[labels.argmax(), longest], shape.rows)]
