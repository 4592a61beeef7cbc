"""Find the layer at which an utterance first went non-finite, with no assert op."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import keras
import tensorflow as tf

_findings: ContextVar[list[tuple[str, tf.Tensor]]] = ContextVar("findings")


@contextmanager
def probing() -> Iterator[list[tuple[str, tf.Tensor]]]:
    """Collect, in the order of computation, each probed layer's path and a `[B]` flag: is the row finite?"""
    token = _findings.set([])
    try:
        yield _findings.get()
    finally:
        _findings.reset(token)


def probe(layer: keras.layers.Layer, x: tf.Tensor) -> tf.Tensor:
    """Return `x`, the batch-first output of `layer`. Outside `probing`, this adds nothing to the graph."""
    findings = _findings.get(None)
    if findings is not None:
        finite = tf.math.is_finite(tf.cast(x, tf.float32))
        findings.append((layer.path or layer.name, tf.reduce_all(finite, list(range(1, x.shape.rank)))))
    return x
