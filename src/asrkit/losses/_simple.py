"""The pruned loss's simple joiner: logits[t, u] = encoded[t] + predicted[u], never written out."""

import tensorflow as tf

from asrkit.losses._inputs import Targets, within
from asrkit.losses._nodes import Moves

# The normaliser is a product of exponentials, which underflows in float32 once the two sides disagree
# by 87 nats. In float64, with each logit held within this many nats of its side's best, it cannot.
_RANGE = 600.0


class SimpleJoiner:
    """Takes `encoded` `[B, T, V]` and `predicted` `[B, U+1, V]`."""

    def __init__(
        self, encoded: tf.Tensor, predicted: tf.Tensor, targets: Targets, label_only_scale: float
    ) -> None:
        self._encoded = _below_best(encoded, targets.frames)
        self._predicted = _below_best(predicted, targets.counts + 1)
        self._exp_encoded = tf.exp(tf.cast(self._encoded, tf.float64))
        self._exp_predicted = tf.exp(tf.cast(self._predicted, tf.float64))
        self._labels, self._blank = targets.next_labels(tf.shape(encoded)[2]), targets.blank
        self._label_only, self._both = label_only_scale, 1.0 - label_only_scale

    def log_probs(self) -> tuple[Moves, tf.Tensor]:
        """Log-probabilities, and the softmax's denominators that `gradients` needs; all `[B, T, U+1]`."""
        sums = tf.matmul(self._exp_encoded, self._exp_predicted, transpose_b=True)
        normaliser = self._both * tf.cast(tf.math.log(sums), tf.float32)
        if self._label_only:
            normaliser += self._label_only * tf.reduce_logsumexp(self._predicted, axis=2)[:, None]
        blank = (
            self._both * tf.gather(self._encoded, self._blank, axis=2)[:, :, None]
            + tf.gather(self._predicted, self._blank, axis=2)[:, None]
        )
        label = (
            self._both * tf.gather(self._encoded, self._labels, axis=2, batch_dims=1)
            + tf.gather(self._predicted, self._labels, axis=2, batch_dims=2)[:, None]
        )
        return Moves(blank - normaliser, label - normaliser), sums

    def gradients(self, sums: tf.Tensor, posteriors: Moves, upstream: tf.Tensor) -> list[tf.Tensor]:
        """The loss's float32 gradients for `encoded` and `predicted`."""
        visits = posteriors.blank + posteriors.label
        ratios = tf.cast(visits, tf.float64) / sums
        by_frame = self._exp_encoded * tf.matmul(ratios, self._exp_predicted)
        by_position = self._exp_predicted * tf.matmul(ratios, self._exp_encoded, transpose_a=True)

        vocabulary = tf.shape(self._encoded)[2]
        blank, labels = tf.one_hot(self._blank, vocabulary), tf.one_hot(self._labels, vocabulary)
        of_encoded = self._both * (
            tf.cast(by_frame, tf.float32)
            - tf.reduce_sum(posteriors.blank, axis=2)[:, :, None] * blank
            - tf.matmul(posteriors.label, labels)
        )
        of_predicted = (
            self._both * tf.cast(by_position, tf.float32)
            - tf.reduce_sum(posteriors.blank, axis=1)[:, :, None] * blank
            - tf.reduce_sum(posteriors.label, axis=1)[:, :, None] * labels
        )
        if self._label_only:
            weight = self._label_only * tf.reduce_sum(visits, axis=1)[:, :, None]
            of_predicted += weight * tf.nn.softmax(self._predicted)
        # Scaled last: a large loss scale would overflow `ratios`.
        return [
            tf.where(tf.equal(x, 0.0), 0.0, x * upstream[:, None, None]) for x in (of_encoded, of_predicted)
        ]


def _below_best(logits: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    logits = tf.where(within(lengths, tf.shape(logits)[1])[:, :, None], tf.cast(logits, tf.float32), 0.0)
    logits -= tf.reduce_max(logits, axis=2, keepdims=True)
    return tf.where(logits < -_RANGE, -_RANGE, logits)
