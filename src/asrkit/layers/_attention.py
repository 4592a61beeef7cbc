"""Multi-head attention as pure functions. Heads are laid out `[B, H, T, d]`."""

from typing import Any

import tensorflow as tf

from asrkit.runtime import current_options, inside_xla, keep

_MASKED = -1e9  # Finite, so that a filler row with nothing to attend to gives no NaN.
_SPANS = 4


def split_heads(x: tf.Tensor, heads: int) -> tf.Tensor:
    """`[B, T, H * d]` to `[B, H, T, d]`."""
    shape = tf.shape(x)
    return tf.transpose(tf.reshape(x, [shape[0], shape[1], heads, x.shape[-1] // heads]), [0, 2, 1, 3])


def merge_heads(x: tf.Tensor) -> tf.Tensor:
    """`[B, H, T, d]` to `[B, T, H * d]`."""
    shape = tf.shape(x)
    return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [shape[0], shape[2], x.shape[1] * x.shape[3]])


def masked_softmax(scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Softmax over the last axis, in float32, giving no weight where `mask` is false."""
    wide = tf.cast(scores, tf.float32)
    return tf.cast(tf.nn.softmax(wide if mask is None else tf.where(mask, wide, _MASKED)), scores.dtype)


def _over_queries(scores: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`[B, H, S, d]`: the product of `scores` `[B, H, T, S]`, transposed, and `x` `[B, H, T, d]`."""
    if current_options().for_gpu:
        return tf.matmul(scores, x, transpose_a=True)
    # On a CPU, XLA runs a batch of products with a transposed left side at half speed. So transpose the small
    # operand and the result, with reshapes that keep XLA from folding the transposes back in.
    batch, heads, queries, keys = tf.unstack(tf.shape(scores), 4)
    left = tf.reshape(tf.linalg.matrix_transpose(x), [-1, x.shape[3], queries])
    product = tf.matmul(left, tf.reshape(scores, [-1, queries, keys]))
    return tf.linalg.matrix_transpose(tf.reshape(product, [batch, heads, x.shape[3], keys]))


def _similarities(query: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
    """Scaled dot products `[B, H, T, S]`. Outside XLA, the batch may share keys `[1, H, S, d]`."""
    query *= query.shape[-1] ** -0.5
    if not inside_xla():
        return tf.matmul(query, key, transpose_b=True)

    @tf.custom_gradient
    def multiply(query: tf.Tensor, key: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.matmul(upstream, key), _over_queries(upstream, query)

        return tf.matmul(query, key, transpose_b=True), backward

    return multiply(query, key)


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None = None
) -> tf.Tensor:
    """Scaled dot-product attention, giving `[B, T, H * d]`. `mask` and `bias` broadcast to `[B, H, T, S]`."""
    scores = _similarities(query, key)
    if bias is not None:
        scores += tf.cast(bias, scores.dtype)
    if not inside_xla():
        return keep(merge_heads(tf.matmul(masked_softmax(keep(scores), mask), value)))

    @tf.custom_gradient
    def average(scores: tf.Tensor, value: tf.Tensor) -> Any:
        weights = keep(masked_softmax(scores, mask))
        mean = keep(tf.matmul(weights, value))

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # As in FlashAttention, the softmax's sum over the keys is taken over the much narrower output.
            centre = tf.reduce_sum(tf.cast(upstream, tf.float32) * tf.cast(mean, tf.float32), -1, True)
            of_weights = tf.cast(tf.matmul(upstream, value, transpose_b=True), tf.float32)
            of_scores = weights * tf.cast(of_weights - centre, weights.dtype)
            return of_scores, _over_queries(weights, upstream)

        return mean, backward

    return merge_heads(average(scores, value))


def relative_offsets(queries: tf.Tensor | int, keys: tf.Tensor | int) -> tf.Tensor:
    """Every query-minus-key distance, falling, when the queries are the last of the keys; and one spare."""
    return tf.range(keys - 1, -queries - 1, -1)


def _crop(x: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    """A slice of the last axis."""
    if not inside_xla():
        return x[..., start : start + size]
    # The gradient of a three-way split is a plain copy; XLA does that of a slice an element at a time.
    return tf.split(x, [start, size, -1], -1)[1]


def _by_key(by_offset: tf.Tensor, keys: tf.Tensor | int) -> tf.Tensor:
    """Scores `[N, M, T, 1 + S + T]` by offset, after a spare column, to `[N, M, T, S]` by key."""
    outer, inner, queries, _ = tf.unstack(tf.shape(by_offset), 4)
    # Row t needs columns T-t onwards: reading the rows one element shorter slides each to its place.
    stride = keys + queries
    slid = _crop(tf.reshape(by_offset, [outer, inner, queries * (stride + 1)]), queries - 1, queries * stride)
    return _crop(tf.reshape(slid, [outer, inner, queries, stride]), 1, keys)


def relative_scores(query: tf.Tensor, positions: tf.Tensor, keys: tf.Tensor | int) -> tf.Tensor:
    """Transformer-XL's position term `[B, H, T, S]`, from the embeddings `[H, S + T, d]` of the offsets."""
    positions = tf.pad(positions, [[0, 0], [1, 0], [0, 0]])  # So that both crops have two margins.
    if not inside_xla():
        return _by_key(_similarities(query, positions[None]), keys)

    # A span of the queries meets only S + span of the offsets. XLA fuses away the copies that cutting takes.
    (batch, _, queries, _), (_, heads, _, dim) = tf.unstack(tf.shape(query), 4), query.shape
    span, groups, filler = -(-queries // _SPANS), heads * _SPANS, -queries % _SPANS
    reach = 1 + keys + span
    positions = tf.pad(positions, [[0, 0], [filler, 0], [0, 0]])
    met = tf.stack([positions[:, i * span : i * span + reach] for i in reversed(range(_SPANS))], 1)
    spans = tf.reshape(tf.pad(query, [[0, 0], [0, 0], [0, filler], [0, 0]]), [batch, groups, span, dim])
    spans = tf.reshape(tf.transpose(spans, [1, 0, 2, 3]), [1, groups, batch * span, dim])
    by_offset = _similarities(spans, tf.reshape(met, [1, groups, reach, dim]))
    scores = tf.transpose(_by_key(tf.reshape(by_offset, [groups, batch, span, reach]), keys), [1, 0, 2, 3])
    return tf.split(tf.reshape(scores, [batch, heads, queries + filler, keys]), [queries, filler], 2)[0]


def chunk_mask(frames: tf.Tensor, chunk_sizes: tf.Tensor, left_context: int) -> tf.Tensor:
    """`[B, 1, T, T]`: a frame sees its chunk and `left_context` frames before it. Size 0 is one big chunk."""
    sizes = tf.where(chunk_sizes > 0, chunk_sizes, frames)[:, None, None, None]
    keys = tf.range(frames)
    starts = keys[:, None] // sizes * sizes
    return (keys >= starts - left_context) & (keys < starts + sizes)
