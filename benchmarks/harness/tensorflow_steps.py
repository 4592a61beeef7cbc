"""TensorFlow's own contestants, and the step that every TensorFlow loss is timed in."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from harness import shapes

Step = Callable[[], float]


def loss_step(loss: Callable, scores: list[np.ndarray], targets: list, *, xla: bool = False) -> Step:
    """Computes `loss(*scores, *targets)` and its gradient for every score."""
    inputs = tf.nest.map_structure(tf.identity, (scores, targets), expand_composites=True)

    @tf.function(jit_compile=xla)
    def run(scores: list[tf.Tensor], targets: list) -> tuple:
        with tf.GradientTape() as tape:
            tape.watch(scores)
            total = tf.reduce_sum(loss(*scores, *targets))
        return total, tape.gradient(total, scores)

    def step() -> float:
        total, _ = run(*inputs)
        tf.test.experimental.sync_devices()
        return float(total)

    return step


def ctc(*, sparse: bool, xla: bool = False) -> Step:
    """`tf.nn.ctc_loss`, given the time-major logits that it works on."""
    s = shapes.CTC
    (logits,) = shapes.normal((s.batch, s.frames, s.vocabulary))
    labels, frames, counts = shapes.targets(s, s.frames)

    def loss(logits: tf.Tensor, labels: tf.Tensor, frames: tf.Tensor, counts: tf.Tensor) -> tf.Tensor:
        return tf.nn.ctc_loss(labels, logits, None if sparse else counts, frames, blank_index=0)

    labels = tf.sparse.from_dense(labels) if sparse else labels
    return loss_step(loss, [logits.transpose(1, 0, 2)], [labels, frames, counts], xla=xla)


def matrix_product() -> Step:
    matrix = tf.random.normal([shapes.PEAK_SIZE] * 2)
    return lambda: float(tf.matmul(matrix, matrix)[0, 0])
