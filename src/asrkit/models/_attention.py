"""What attention decoders share: their loss, their step interface, and the prior for small corpora."""

from typing import Any

import keras
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers import State, dense, probe, training_seed, valid_frames, zero_padding
from asrkit.models._head import Encoding, Head, Losses, clean_labels, row_seeds, with_noise

_LABELS_PER_FRAME, _SPARE_LABELS = 2, 10


class AttentionDecoder(Head):
    """Predicts each label from those before it, attending to the encoder's output.

    A search calls `begin` once, then `step` with `start` and each chosen label in turn, until it chooses
    `end` or has `max_labels`.

    It takes the settings that every type of `model.attention` has.

    Args:
        vocab_size: Ids, `start` and `end` included.
        start, end: The ids that open and close a sequence. They may be the same.
    """

    search = "attention"
    has_frames = False

    def __init__(
        self,
        *,
        vocab_size: int,
        start: int = 0,
        end: int = 0,
        label_smoothing: float = defaults.ATTENTION.label_smoothing,
        label_noise: float = defaults.ATTENTION.label_noise,
        monotonic_prior: float = defaults.ATTENTION.monotonic_prior,
        loss_weight: float = defaults.ATTENTION.loss_weight,
        dropout: float = defaults.DROPOUT,
        name: str = "attention",
        **kwargs: Any,
    ) -> None:
        super().__init__(vocab_size=vocab_size, loss_weight=loss_weight, dropout=dropout, name=name, **kwargs)
        self.start, self.end, self.monotonic_prior = start, end, monotonic_prior
        self.label_smoothing, self.label_noise = label_smoothing, label_noise

    def max_labels(self, frames: tf.Tensor) -> tf.Tensor:
        """`[B]`: the most labels that a search may give for so many frames."""
        return tf.where(frames > 0, _LABELS_PER_FRAME * frames + _SPARE_LABELS, 0)

    def begin(self, encoded: tf.Tensor, lengths: tf.Tensor) -> tuple[State, State]:
        """The memory, which every step shares, and the first state. Entries of both are batch first."""
        raise NotImplementedError

    def step(self, labels: tf.Tensor, memory: State, state: State) -> tuple[tf.Tensor, State]:
        """Read one label `[B]`, and give float32 logits `[B, V]` for the next, and the next state."""
        raise NotImplementedError

    def _decode(
        self, encoded: tf.Tensor, lengths: tf.Tensor, inputs: tf.Tensor, seed: tf.Tensor | None
    ) -> tf.Tensor:
        """Logits `[B, U+1, V]` for inputs `[B, U+1]`, from an encoder output with zeros as padding."""
        raise NotImplementedError

    def logits(
        self, encoded: tf.Tensor, lengths: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """What `step` gives for `start` and then each of `[B, U]` labels: float32 `[B, U+1, V]`."""
        encoded = zero_padding(tf.cast(encoded, self.compute_dtype), lengths)
        inputs = tf.pad(tf.cast(labels, tf.int32), [[0, 0], [1, 0]], constant_values=self.start)
        return tf.cast(self._decode(encoded, lengths, inputs, seed), tf.float32)

    def call(
        self,
        encoded: tf.Tensor,
        lengths: tf.Tensor,
        labels: tf.Tensor,
        label_lengths: tf.Tensor,
        training: bool | None = None,
        seed: tf.Tensor | None = None,
        seeds: tf.Tensor | None = None,
    ) -> Losses:
        history = labels = clean_labels(labels, label_lengths, self.end, self.vocab_size)
        if training:
            history = with_noise(labels, self.label_noise, self.vocab_size, row_seeds(seeds, lengths))
        loss = self._label_loss(
            encoded, lengths, labels, history, label_lengths, training_seed(seed, training)
        )
        if not self.monotonic_prior:
            return {"attention": loss}
        counted = tf.reduce_sum(self._increments(zero_padding(encoded, lengths), lengths), 1)
        miscount = tf.abs(counted - tf.cast(label_lengths, tf.float32))
        return {"attention": loss + miscount, "attention_labels": loss, "attention_count": miscount}

    def predictions(self, encoding: Encoding) -> tuple[tf.Tensor, tf.Tensor]:
        labels = clean_labels(encoding.labels, encoding.label_lengths, self.end, self.vocab_size)
        return self.logits(encoding.encoded, encoding.lengths, labels), encoding.label_lengths + 1

    def _label_loss(
        self,
        encoded: tf.Tensor,
        lengths: tf.Tensor,
        labels: tf.Tensor,
        history: tf.Tensor,
        label_lengths: tf.Tensor,
        seed: tf.Tensor | None,
    ) -> tf.Tensor:
        """`[B]`: the cross-entropy of `labels` and then `end`, for a decoder that reads `history`."""
        logits = probe(self, self.logits(encoded, lengths, history, seed))
        wanted = tf.pad(labels, [[0, 0], [0, 1]], constant_values=self.end)
        return tf.reduce_sum(zero_padding(self._cross_entropy(wanted, logits), label_lengths + 1), 1)

    def _cross_entropy(self, wanted: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """`[B, U]`, from ids `[B, U]` and logits `[B, U, V]`."""
        if self.label_smoothing:
            spread = self.label_smoothing / self.vocab_size
            targets = tf.one_hot(wanted, self.vocab_size, 1 - self.label_smoothing + spread, spread)
            return tf.nn.softmax_cross_entropy_with_logits(tf.stop_gradient(targets), logits)
        # Given more than two axes, this op would add an assert.
        flat = tf.reshape(wanted, [-1]), tf.reshape(logits, [-1, self.vocab_size])
        return tf.reshape(tf.nn.sparse_softmax_cross_entropy_with_logits(*flat), tf.shape(wanted))

    def vocabulary_axes(self) -> dict[str, int]:
        return {"embedding": 0, **super().vocabulary_axes()}

    def _add_counter(self, dim: int) -> None:
        if self.monotonic_prior:
            self.add_param("counter/kernel", (dim, 1), "zeros")
            self.add_param("counter/bias", (1,), keras.initializers.Constant(-2.0))

    def _increments(self, encoded: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        """`[B, T]`: how much of a label each frame holds, as in CIF (Dong and Xu 2020)."""
        logits = tf.cast(dense(self.params()["counter"], encoded)[:, :, 0], tf.float32)
        return zero_padding(tf.sigmoid(logits), lengths)

    def _memory_basics(self, encoded: tf.Tensor, lengths: tf.Tensor) -> State:
        """`valid` `[B, T]` and, with the prior, `count` `[B, T]`: the labels up to each frame's middle."""
        memory = {"valid": valid_frames(lengths, tf.shape(encoded)[1])}
        if self.monotonic_prior:
            increments = self._increments(encoded, lengths)
            memory["count"] = tf.cumsum(increments, 1) - increments / 2
        return memory


def prior_bias(count: tf.Tensor, positions: tf.Tensor, strength: float) -> tf.Tensor:
    """Attention scores `[B, U, T]` for the labels at `positions` `[B or 1, U]`, from `count` `[B, T]`."""
    return -strength * tf.square(count[:, None, :] - (tf.cast(positions, tf.float32)[:, :, None] + 0.5))
