"""What searches give: padded tensors from the graph, and one record for each label sequence on the host."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:  # An export gives these records with no TensorFlow.
    import tensorflow as tf


class Labels(NamedTuple):
    """A batch of label sequences, with zeros as padding."""

    ids: "tf.Tensor"  # [B, U] int32
    frames: "tf.Tensor"  # [B, U] int32: the encoder frame of each label; -1 from an attention decoder.
    log_probs: "tf.Tensor"  # [B, U] float32
    lengths: "tf.Tensor"  # [B] int32


@dataclass(frozen=True)
class Decoded:
    """One label sequence.

    Attributes:
        log_probs: Each label's log probability where it was chosen.
        frames: Each label's encoder frame, if the head knows it.
        score: What a beam search ranked it by.
        ends: The frame at which each label ends, if the head knows that too.
    """

    ids: tuple[int, ...] = ()
    log_probs: tuple[float, ...] = ()
    frames: tuple[int, ...] | None = ()
    score: float | None = None
    ends: tuple[int, ...] | None = None

    def extended(self, label: int, log_prob: float, frame: int | None = None) -> "Decoded":
        frames = None if frame is None or self.frames is None else (*self.frames, frame)
        return Decoded((*self.ids, label), (*self.log_probs, log_prob), frames)

    def followed_by(self, other: "Decoded", frame: int) -> "Decoded":
        """These labels, and then `other`, whose frames count from `frame`."""

        def joined(ours: tuple[int, ...] | None, theirs: tuple[int, ...] | None) -> tuple[int, ...] | None:
            if (self.ids and ours is None) or (other.ids and theirs is None):
                return None
            return (*(ours or ()), *(frame + each for each in theirs or ()))

        score = None if self.score is None and other.score is None else (self.score or 0) + (other.score or 0)
        return Decoded(
            self.ids + other.ids,
            self.log_probs + other.log_probs,
            joined(self.frames, other.frames),
            score,
            joined(self.ends, other.ends),
        )


def unpack(labels: Labels) -> list[Decoded]:
    """A record for each row of tensors or arrays."""
    sequences = []
    for *rows, length in zip(*map(np.asarray, labels), strict=True):
        ids, frames, log_probs = (tuple(row[:length].tolist()) for row in rows)
        sequences.append(Decoded(ids, log_probs, None if -1 in frames else frames))
    return sequences
