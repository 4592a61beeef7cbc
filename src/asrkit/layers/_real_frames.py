"""A batch's real frames as one row, so that work on single frames spends nothing on padding."""

from typing import NamedTuple

import tensorflow as tf


class Packing(NamedTuple):
    """Where the `N` real frames of a batch lie. `N` varies with the batch, so this does not suit XLA."""

    real: tf.Tensor  # [N], places among the batch's B * T frames.
    places: tf.Tensor  # [B, T], each frame's place among the real ones, or N in the padding.

    @classmethod
    def of(cls, frame_mask: tf.Tensor) -> "Packing":
        is_real = tf.reshape(frame_mask, [-1])
        real = tf.where(is_real)[:, 0]
        places = tf.where(is_real, tf.cumsum(tf.cast(is_real, tf.int32), exclusive=True), tf.size(real))
        return cls(real, tf.reshape(places, tf.shape(frame_mask)))


def pack_frames(x: tf.Tensor, packing: Packing | None) -> tf.Tensor:
    """`[B, T, D]` to `[1, N, D]`. With no packing, `x` as it is."""
    if packing is None:
        return x
    return tf.gather(tf.reshape(x, [-1, x.shape[-1]]), packing.real)[None]


def unpack_frames(x: tf.Tensor, packing: Packing | None) -> tf.Tensor:
    """`[1, N, D]` to `[B, T, D]`, padded with zeros. With no packing, `x` as it is."""
    if packing is None:
        return x
    return tf.gather(tf.pad(x[0], [[0, 1], [0, 0]]), packing.places)
