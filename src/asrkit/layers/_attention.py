"""Multi-head attention as pure functions. Heads are laid out `[B, H, T, d]`."""

import tensorflow as tf

from asrkit.runtime._blocks import keep

_MASKED = -1e9  # Finite, so that a filler row with nothing to attend to gives no NaN.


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


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None = None
) -> tf.Tensor:
    """Scaled dot-product attention, giving `[B, T, H * d]`. `mask` and `bias` broadcast to `[B, H, T, S]`."""
    scores = tf.matmul(query * query.shape[-1] ** -0.5, key, transpose_b=True)
    if bias is not None:
        scores += tf.cast(bias, scores.dtype)
    return keep(merge_heads(tf.matmul(masked_softmax(keep(scores), mask), value)))


def relative_offsets(queries: tf.Tensor | int, keys: tf.Tensor | int) -> tf.Tensor:
    """Every query-minus-key distance, falling, when the queries are the last of the keys; and one spare."""
    return tf.range(keys - 1, -queries - 1, -1)


def relative_scores(query: tf.Tensor, positions: tf.Tensor, keys: tf.Tensor | int) -> tf.Tensor:
    """Transformer-XL's position term `[B, H, T, S]`, from the embeddings `[H, S + T, d]` of the offsets."""
    heads, width = query.shape[1], query.shape[3]
    batch, queries = tf.shape(query)[0], tf.shape(query)[2]
    # With heads first, the batch folds into one product per head and `positions` is not broadcast.
    by_head = tf.reshape(tf.transpose(query * width**-0.5, [1, 0, 2, 3]), [heads, -1, width])
    by_offset = tf.reshape(tf.matmul(by_head, positions, transpose_b=True), [heads, batch, -1])
    # Row t needs columns T-1-t onwards: reading the rows one element shorter slides each to its place.
    stride = keys + queries - 1
    slid = by_offset[:, :, queries - 1 : queries - 1 + queries * stride]
    return tf.transpose(tf.reshape(slid, [heads, batch, queries, stride])[:, :, :, :keys], [1, 0, 2, 3])


def chunk_mask(frames: tf.Tensor, chunk_sizes: tf.Tensor, left_context: int) -> tf.Tensor:
    """`[B, 1, T, T]`: a frame sees its chunk and `left_context` frames before it. Size 0 is one big chunk."""
    sizes = tf.where(chunk_sizes > 0, chunk_sizes, frames)[:, None, None, None]
    keys = tf.range(frames)
    starts = keys[:, None] // sizes * sizes
    return (keys >= starts - left_context) & (keys < starts + sizes)
