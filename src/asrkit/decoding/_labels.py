"""What searches give: padded tensors from the graph, and one record for each label sequence on the host."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import tensorflow as tf


class Labels(NamedTuple):
    """A batch of label sequences, with zeros as padding."""

    ids: tf.Tensor  # [B, U] int32
    frames: tf.Tensor  # [B, U] int32: the encoder frame of each label; -1 from an attention decoder.
    log_probs: tf.Tensor  # [B, U] float32
    lengths: tf.Tensor  # [B] int32


@dataclass(frozen=True)
class Decoded:
    """One label sequence.

    Attributes:
        log_probs: Each label's log probability where it was chosen.
        frames: Each label's encoder frame, if the head knows it.
        score: What a beam search ranked it by.
    """

    ids: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    frames: tuple[int, ...] | None = ()
    score: float | None = None

    def extended(self, label: int, log_prob: float, frame: int | None = None) -> "Decoded":
        frames = None if frame is None or self.frames is None else (*self.frames, frame)
        return Decoded((*self.ids, label), (*self.log_probs, log_prob), frames)


def pack(kept: tf.Tensor, ids: tf.Tensor, frames: tf.Tensor, log_probs: tf.Tensor) -> Labels:
    """Move the entries that are `kept` to the front of their rows. All four are `[B, N]`."""
    counts = tf.cast(kept, tf.int32)
    lengths = tf.reduce_sum(counts, 1)
    # Entries that are dropped go to a spare last column.
    width = tf.maximum(tf.reduce_max(lengths), 0)
    columns = tf.where(kept, tf.cumsum(counts, 1) - 1, width)
    rows = tf.zeros_like(columns) + tf.range(tf.shape(kept)[0])[:, None]
    places, shape = tf.stack([rows, columns], -1), tf.stack([tf.shape(kept)[0], width + 1])
    ids, frames, log_probs = (tf.scatter_nd(places, x, shape)[:, :-1] for x in (ids, frames, log_probs))
    return Labels(ids, frames, log_probs, lengths)


def unpack(labels: Labels) -> list[Decoded]:
    """A record for each row of tensors or arrays."""
    sequences = []
    for *rows, length in zip(*map(np.asarray, labels), strict=True):
        ids, frames, log_probs = (tuple(row[:length].tolist()) for row in rows)
        sequences.append(Decoded(ids, log_probs, None if -1 in frames else frames))
    return sequences
