"""From a search's choice at each step to a batch of label sequences, as graph code."""

import tensorflow as tf

from asrkit.decoding._labels import Labels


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
