"""What the heads share."""

from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.layers import Module, fold, fresh_seed, uniform_per_row, valid_frames

Losses = dict[str, tf.Tensor]
Exclusion = tuple[np.ndarray, str, str]  # Which utterances to leave out, the reason, and the mend.


class Head(Module):
    """Scores labels against an encoder's output.

    `call(encoded, lengths, labels, label_lengths)` gives named `[B]` losses: the head's own under its name,
    and the terms of that beside it. In training, `seed` drives dropout, and `seeds` `[B]` whatever is drawn
    for each utterance.
    """

    def __init__(self, *, vocab_size: int, loss_weight: float, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.vocab_size, self.loss_weight, self.dropout = vocab_size, loss_weight, dropout

    def exclusions(self, frames: np.ndarray, labels: np.ndarray, repeats: np.ndarray) -> list[Exclusion]:
        """The utterances that this head cannot learn from, by their frames, labels and adjacent repeats."""
        return []

    def vocabulary_axes(self) -> dict[str, int]:
        """The weights that have an entry per token, and along which axis."""
        return {"output/kernel": 1, "output/bias": 0}

    def count_update(self) -> None:
        """Advance the head's schedules by one update."""


def row_seeds(seeds: tf.Tensor | None, lengths: tf.Tensor) -> tf.Tensor:
    return fresh_seed(tf.shape(lengths)) if seeds is None else tf.cast(seeds, tf.int64)


def clean_labels(labels: tf.Tensor, lengths: tf.Tensor, filler: int, vocab_size: int) -> tf.Tensor:
    """`[B, U]` int32 that are safe to look up: `filler` stands for padding and for ids out of range."""
    labels = tf.cast(labels, tf.int32)
    usable = valid_frames(lengths, tf.shape(labels)[1]) & (labels >= 0) & (labels < vocab_size)
    return tf.where(usable, labels, filler)


def with_noise(labels: tf.Tensor, share: float, vocab_size: int, seeds: tf.Tensor) -> tf.Tensor:
    """Replace a share of `[B, U]` with random ids, so that the history cannot be trusted over the audio."""
    if not share:
        return labels
    count = tf.shape(labels)[1]
    random = tf.cast(uniform_per_row(fold(seeds, 0), count) * vocab_size, tf.int32)
    return tf.where(uniform_per_row(fold(seeds, 1), count) < share, random, labels)
