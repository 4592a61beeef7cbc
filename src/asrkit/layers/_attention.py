"""Multi-head attention (Vaswani et al. 2017) and its relative position term (Dai et al. 2019).

Heads are laid out `[B, H, T, d]`. `T` counts queries and `S` keys. A mask is true where attention may go.
"""

import tensorflow as tf

from asrkit.layers._functional import masked_softmax
from asrkit.layers._tuned import attention as tuned
from asrkit.runtime import inside_xla, keep


def split_heads(x: tf.Tensor, heads: int) -> tf.Tensor:
    """`[B, T, H * d]` to `[B, H, T, d]`."""
    shape = tf.shape(x)
    return tf.transpose(tf.reshape(x, [shape[0], shape[1], heads, x.shape[-1] // heads]), [0, 2, 1, 3])


def merge_heads(x: tf.Tensor) -> tf.Tensor:
    """`[B, H, T, d]` to `[B, T, H * d]`."""
    shape = tf.shape(x)
    return tf.reshape(tf.transpose(x, [0, 2, 1, 3]), [shape[0], shape[2], x.shape[1] * x.shape[3]])


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None = None
) -> tf.Tensor:
    """Scaled dot-product attention: softmax(query · keyᵀ / √d + bias) · value.

    Args:
        query: `[B, H, T, d]`.
        key, value: `[B, H, S, d]`.
        mask, bias: Each broadcasts to `[B, H, T, S]`.

    Returns:
        `[B, T, H * d]`.
    """
    query *= query.shape[-1] ** -0.5
    if inside_xla():
        return merge_heads(tuned.attend(query, key, value, mask, bias))
    scores = tf.matmul(query, key, transpose_b=True)
    if bias is not None:
        scores += tf.cast(bias, scores.dtype)
    weights = masked_softmax(keep(scores), mask)
    return keep(merge_heads(tf.matmul(weights, value)))


def attention_weights(query: tf.Tensor, key: tf.Tensor, mask: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """softmax(query · keyᵀ + bias), `[B, H, T, S]`, for weights that serve several sets of values."""
    if inside_xla():
        return tuned.attention_weights(query, key, mask, bias)
    return keep(masked_softmax(tf.matmul(query, key, transpose_b=True) + bias, mask))


def weighted_values(weights: tf.Tensor, value: tf.Tensor) -> tf.Tensor:
    """`[B, H, T, S]` and `[B, H, S, d]` to `[B, H, T, d]`."""
    return keep(tuned.weighted_values(weights, value) if inside_xla() else tf.matmul(weights, value))


def relative_offsets(queries: tf.Tensor | int, keys: tf.Tensor | int) -> tf.Tensor:
    """`[S + T]`: every query-minus-key distance, falling, and one spare. The queries are the last keys."""
    return tf.range(keys - 1, -queries - 1, -1)


def relative_scores(query: tf.Tensor, positions: tf.Tensor, keys: tf.Tensor | int) -> tf.Tensor:
    """Transformer-XL's position term: each query against the embedding of its distance from each key.

    Args:
        query: `[B, H, T, d]`.
        positions: `[H, S + T, d]`, the embeddings of `relative_offsets(T, S)`.
        keys: `S`.

    Returns:
        `[B, H, T, S]`, divided by √d.
    """
    query *= query.shape[-1] ** -0.5
    positions = tf.pad(positions, [[0, 0], [1, 0], [0, 0]])
    if inside_xla():
        return tuned.relative_scores(query, positions, keys)
    return _relative_shift(tf.matmul(query, positions[None], transpose_b=True), keys)


def _relative_shift(by_offset: tf.Tensor, keys: tf.Tensor | int) -> tf.Tensor:
    """Scores `[B, H, T, 1 + S + T]` by offset, after a spare column, to `[B, H, T, S]` by key."""
    batch, heads, queries, _ = tf.unstack(tf.shape(by_offset), 4)
    # Row t needs columns T-t onwards: reading the rows one element shorter slides each to its place.
    stride, start = keys + queries, queries - 1
    flat = tf.reshape(by_offset, [batch, heads, queries * (stride + 1)])
    rows = tf.reshape(flat[..., start : start + queries * stride], [batch, heads, queries, stride])
    return rows[..., 1 : 1 + keys]


def chunk_mask(frames: tf.Tensor, chunk_sizes: tf.Tensor, left_context: tf.Tensor | int) -> tf.Tensor:
    """`[B, 1, T, T]`: a frame sees its chunk and `left_context` frames before it. Size 0 is one big chunk."""
    sizes = tf.where(chunk_sizes > 0, chunk_sizes, frames)[:, None, None, None]
    keys = tf.range(frames)
    starts = keys[:, None] // sizes * sizes
    return (keys >= starts - left_context) & (keys < starts + sizes)
