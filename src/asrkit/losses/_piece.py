"""The joint network, forward and backward, on a chosen list of lattice nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.losses._inputs import Targets
from asrkit.losses._lattice import logit_gradient, move_log_probs
from asrkit.losses._nodes import Moves


class Joint(NamedTuple):
    """logits = activation(encoded `[B, T, J]` + predicted `[B, U+1, J]`) @ kernel `[J, V+D]` + bias."""

    encoded: tf.Tensor
    predicted: tf.Tensor
    kernel: tf.Tensor
    bias: tf.Tensor

    @staticmethod
    def arguments(
        encoded: Any, predicted: Any, kernel: Any, bias: Any, *, tdt: bool
    ) -> dict[str, tuple[Any, str]]:
        outputs = "V+D" if tdt else "V"
        return {
            "encoded": (encoded, "B, T, J"),
            "predicted": (predicted, "B, U+1, J"),
            "kernel": (kernel, f"J, {outputs}"),
            "bias": (bias, outputs),
        }

    @property
    def lattice_shape(self) -> tf.Tensor:
        """B, T and U+1."""
        return tf.concat([tf.shape(self.encoded)[:2], tf.shape(self.predicted)[1:2]], 0)

    def vocabulary(self, targets: Targets) -> tf.Tensor:
        return tf.shape(self.kernel)[1] - len(targets.durations)

    def zero_gradients(self) -> "Joint":
        """Float32 totals for `Piece.add_gradients`."""
        parts = _rows(self.encoded), _rows(self.predicted), self.kernel, self.bias
        return Joint(*(tf.zeros_like(part, tf.float32) for part in parts))

    def shaped(self, totals: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        """Give finished totals the shapes and types of the inputs."""
        return [
            tf.cast(tf.reshape(x, tf.shape(part)), part.dtype) for x, part in zip(totals, self, strict=True)
        ]


class Piece:
    """K nodes, given as indices into the flattened `[B, T, U+1]` lattice; -1 marks an unused slot."""

    def __init__(self, joint: Joint, targets: Targets, nodes: tf.Tensor) -> None:
        _, frames, positions = tf.unstack(joint.lattice_shape, 3)
        self._joint, self._targets = joint, targets
        self._used, self._nodes = nodes >= 0, tf.maximum(nodes, 0)
        self._frames = self._nodes // positions
        self._positions = self._frames // frames * positions + self._nodes % positions
        labels = targets.next_labels(joint.vocabulary(targets))
        self._labels = tf.gather(tf.reshape(labels, [-1]), self._positions)

    def read(self, lattice: tf.Tensor) -> tf.Tensor:
        """`[B, T, U+1]` to `[K]`."""
        return tf.where(self._used, tf.gather(tf.reshape(lattice, [-1]), self._nodes), 0.0)

    def add_to(self, lattice: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        """Add `[K]` to a flattened lattice."""
        return tf.tensor_scatter_nd_add(lattice, self._nodes[:, None], tf.where(self._used, values, 0.0))

    def activations(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The hidden layer `[K, J]`, and its product with the kernel `[K, V]`."""
        encoded, predicted, kernel, _ = self._joint
        predicted = tf.cast(tf.gather(_rows(predicted), self._positions), encoded.dtype)
        total = tf.gather(_rows(encoded), self._frames) + predicted
        total = tf.where(self._used[:, None], total, tf.zeros([], total.dtype))
        hidden = tf.nn.relu(total) if self._targets.activation == "relu" else tf.tanh(total)
        return hidden, tf.matmul(hidden, tf.cast(kernel, hidden.dtype))

    def log_probs(self, product: tf.Tensor) -> tuple[Moves, tf.Tensor]:
        """Log-probabilities and normalisers, `[K]` each."""
        return move_log_probs(self._logits(product), self._labels, self._targets)

    def add_gradients(
        self, totals: Joint, hidden: tf.Tensor, product: tf.Tensor, normaliser: tf.Tensor, posteriors: Moves
    ) -> Joint:
        """Add these nodes' share to `totals`. `normaliser` is `[K]`; `posteriors` are `[B, T, U+1]`."""
        posteriors = posteriors.map(self.read)
        of_logits = logit_gradient(self._logits(product), normaliser, posteriors, self._labels, self._targets)
        of_product = tf.cast(of_logits, hidden.dtype)
        of_kernel = tf.matmul(hidden, of_product, transpose_a=True)
        of_hidden = tf.matmul(of_product, tf.cast(self._joint.kernel, hidden.dtype), transpose_b=True)
        wide = tf.cast(hidden, tf.float32)
        slope = tf.sign(wide) if self._targets.activation == "relu" else 1.0 - tf.square(wide)
        of_total = tf.cast(of_hidden, tf.float32) * slope
        return Joint(
            tf.tensor_scatter_nd_add(totals.encoded, self._frames[:, None], of_total),
            tf.tensor_scatter_nd_add(totals.predicted, self._positions[:, None], of_total),
            totals.kernel + tf.cast(of_kernel, tf.float32),
            totals.bias + tf.reduce_sum(of_logits, axis=0),
        )

    def _logits(self, product: tf.Tensor) -> tf.Tensor:
        return tf.cast(product, tf.float32) + tf.cast(self._joint.bias, tf.float32)


def _rows(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, tf.shape(x)[-1]])
