"""Choosing the band of the lattice on which the pruned loss runs the full joint."""

from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.losses._inputs import Targets, within
from asrkit.losses._nodes import Moves
from asrkit.losses._trellis import shift

# What a window loses for each position by which it is off the alignments' centre.
_OFF_CENTRE_COST = 0.01


def band_covers(frames: Any, label_counts: Any, band_width: int) -> np.ndarray:
    """Which utterances have an alignment inside a band: it allows `band_width - 1` labels a frame.

    Args:
        frames: Encoder frames of each utterance.
        label_counts: Labels of each utterance.
        band_width: As for `pruned_rnnt_loss`.
    """
    check_band_width(band_width)
    return covers(np.asarray(frames, np.int64), np.asarray(label_counts, np.int64), band_width)


def covers(frames: Any, label_counts: Any, band_width: int) -> Any:
    return label_counts <= frames * (band_width - 1)


def check_band_width(band_width: int) -> None:
    if not isinstance(band_width, int | np.integer) or band_width < 2:
        raise ValueError(f"band_width is {band_width!r}, but must be an integer of at least 2.")


def band_starts(posteriors: Moves, targets: Targets, width: int) -> tf.Tensor:
    """`[B, T]`: the first label position in each frame's window, from the simple joiner's posteriors."""
    frames, positions = tf.unstack(tf.shape(posteriors.blank)[1:], 2)
    position, frame = (tf.cast(tf.range(size), tf.float32) for size in (positions, frames))
    last = tf.cast(tf.maximum(targets.counts + 1 - width, 0), tf.float32)[:, None]

    # The paper's score: alignments that leave the frame inside the window, less those that came from below.
    leaving = posteriors.blank + posteriors.label if targets.monotonic else posteriors.blank
    kept = tf.add_n([shift(leaving, -offset, 0.0) for offset in range(width)])
    if not targets.monotonic:
        kept -= shift(posteriors.label, 1, 0.0)
    # When the joiner is sure, several windows keep everything and rounding would choose among them,
    # differently from batch to batch. Prefer the centred one; the quarter settles ties at even widths.
    centre = tf.reduce_sum(leaving * position, axis=2, keepdims=True)
    kept -= _OFF_CENTRE_COST * tf.abs(position + (width - 1) / 2 + 0.25 - centre)
    best = tf.argmax(tf.where(position <= last[:, :, None], kept, -np.inf), axis=2)

    # A path needs windows that begin at 0, end at `last`, never fall, and overlap from frame to frame.
    reach = frame * (1 if targets.monotonic else width - 1)
    starts = tf.where(within(targets.frames - 1, frames), tf.cast(best, tf.float32), last)
    starts = _least_from_here(tf.minimum(starts, reach))
    starts = reach - _least_from_here(reach - starts)
    return tf.cast(starts, tf.int32)


def _least_from_here(x: tf.Tensor) -> tf.Tensor:
    """The running minimum of `[B, T]`, from the right."""
    frame = tf.range(tf.shape(x)[1])
    return tf.reduce_min(tf.where(frame[:, None] >= frame, x[:, :, None], np.inf), axis=1)
