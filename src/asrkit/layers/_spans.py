"""Long sequences, a part at a time."""

from collections.abc import Callable

import tensorflow as tf


def in_chunks(x: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """`[B, T, D]` to `[B * N, size, D]`, where `N` is `ceil(T / size)`. Zeros fill each row's last chunk."""
    x = tf.pad(x, [[0, 0], [0, -tf.shape(x)[1] % size], [0, 0]])
    return tf.reshape(x, [-1, size, x.shape[-1]])


def with_neighbours(x: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """As `in_chunks`, but with the chunks before and after on either side: `[B * N, 3 * size, D]`."""
    x = tf.pad(x, [[0, 0], [size, size + -tf.shape(x)[1] % size], [0, 0]])
    chunks = tf.reshape(x, [tf.shape(x)[0], -1, size, x.shape[-1]])
    joined = tf.concat([chunks[:, :-2], chunks[:, 1:-1], chunks[:, 2:]], 2)
    return tf.reshape(joined, [-1, 3 * size, x.shape[-1]])


def from_chunks(chunks: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    """What `in_chunks` made of `like`, `[B, T, D]`, as whole rows again."""
    return tf.reshape(chunks, [tf.shape(like)[0], -1, chunks.shape[-1]])[:, : tf.shape(like)[1]]


def span_by_span(
    layer: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    x: tf.Tensor,
    lengths: tf.Tensor,
    *,
    span: int,
    reach: int,
    dim: int,
    stride: int = 1,
) -> tf.Tensor:
    """`layer(x, lengths)`, with only `span` frames of its intermediate results in memory at a time.

    Args:
        layer: From `[B, T, D]` and `[B]` to `[B, ceil(T / stride), dim]`.
        span: Input frames in a turn; a multiple of `stride`.
        reach: How many input frames away an output frame can see; a multiple of `stride`.
    """

    def advance(start: tf.Tensor, done: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        first = tf.maximum(start - reach, 0)
        window = x[:, first : start + span + reach]
        y = layer(window, tf.clip_by_value(lengths - first, 0, tf.shape(window)[1]))
        margin = (start - first) // stride
        return start + span, tf.concat([done, y[:, margin : margin + span // stride]], 1)

    return tf.while_loop(
        lambda start, _: start < tf.shape(x)[1],
        advance,
        (tf.constant(0), tf.zeros([tf.shape(x)[0], 0, dim], x.dtype)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None, None, dim])),
        parallel_iterations=1,
    )[1]
