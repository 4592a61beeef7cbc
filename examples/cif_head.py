"""A head of your own, with its loss and its search: continuous integrate-and-fire (Dong and Xu 2020).

asrkit train --config quickstart run_dir=runs/cif model.transducer=null \\
    'model.heads.cif={path: "examples.cif_head:CIFHead"}'
asrkit evaluate runs/cif quickstart:dev --trust-code
"""

import tensorflow as tf

from asrkit import layers
from asrkit.decoding import pack
from asrkit.models import Head


class CIFHead(Head):
    """Each frame holds a share of a label. Frames are summed until they make a whole one, which is named."""

    def __init__(self, *, vocab_size, count_weight=1.0, **kwargs):
        super().__init__(vocab_size=vocab_size, **kwargs)
        self.count_weight = count_weight

    def build(self, input_shape):
        self.add_dense("share", input_shape[-1], 1)
        self.add_dense("output", input_shape[-1], self.vocab_size)

    def _shares(self, encoded, lengths):
        """`[B, T]`. They start small, since there are far fewer labels than frames."""
        logits = tf.cast(layers.dense(self.params()["share"], encoded)[:, :, 0], tf.float32)
        return layers.zero_padding(tf.sigmoid(logits - 2), lengths)

    def _fire(self, encoded, shares, counts, width):
        """Logits `[B, width, V]` for `counts` labels a row, and how much of each frame they hold."""
        shares *= (tf.cast(counts, tf.float32) / (tf.reduce_sum(shares, 1) + 1e-6))[:, None]
        ends = tf.cumsum(shares, 1)[:, None, :] - tf.range(width, dtype=tf.float32)[:, None]
        overlaps = tf.clip_by_value(ends, 0, 1) - tf.clip_by_value(ends - shares[:, None, :], 0, 1)
        fired = tf.matmul(tf.cast(overlaps, encoded.dtype), encoded)
        return tf.cast(layers.dense(self.params()["output"], fired), tf.float32), overlaps

    def call(self, encoded, lengths, labels, label_lengths):
        shares = self._shares(encoded, lengths)
        logits, _ = self._fire(encoded, shares, label_lengths, tf.shape(labels)[1])
        chosen = tf.reduce_sum(tf.one_hot(labels, self.vocab_size) * tf.nn.log_softmax(logits), -1)
        naming = -tf.reduce_sum(layers.zero_padding(chosen, label_lengths), 1)
        miscount = tf.abs(tf.reduce_sum(shares, 1) - tf.cast(label_lengths, tf.float32))
        return {"loss": naming + self.count_weight * miscount, "labels": naming, "count": miscount}

    def greedy_search(self, encoded, lengths):
        shares = self._shares(encoded, lengths)
        counts = tf.cast(tf.round(tf.reduce_sum(shares, 1)), tf.int32)
        width = tf.maximum(tf.reduce_max(counts), 1)
        logits, overlaps = self._fire(encoded, shares, counts, width)
        ids, frames = tf.argmax(logits, -1, tf.int32), tf.argmax(overlaps, -1, tf.int32)
        log_probs = tf.reduce_max(tf.nn.log_softmax(logits), -1)
        return pack(layers.valid_frames(counts, width), ids, frames, log_probs)
