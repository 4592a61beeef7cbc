"""Attention inside XLA. Heads are laid out `[B, H, T, d]`, and queries come already scaled."""

from typing import Any

import tensorflow as tf

from asrkit.layers._functional import masked_softmax
from asrkit.layers._tuned import fused_attention
from asrkit.runtime import cpu_form, current_options, keep

_CPU_SPANS, _GPU_SPANS = 4, 8
_TILE = 8  # On a GPU, XLA pads each side of a half-precision product to a multiple of this.


def attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None
) -> tf.Tensor:
    """softmax(query · keyᵀ + bias) · value, `[B, H, T, d]`."""
    if not current_options().for_gpu or query.dtype == tf.float32:
        return _attend(query, key, value, mask, bias)
    kind = fused_attention.AttentionKind.of(query, mask, bias)
    has_sizes = query.shape.is_fully_defined() and key.shape.is_fully_defined()  # Not so inside a loop.
    if kind in current_options().fused_attention and has_sizes:
        return fused_attention.attend(query, key, value, mask, bias)
    with tf.name_scope(kind.scope if kind else "attention"):  # So that the trainer can find what to check.
        return _attend_in_tiles(query, key, value, mask, bias)


def _attend_in_tiles(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None
) -> tf.Tensor:
    # Padding the narrow operands once spares XLA from cutting and padding `[B, H, T, S]` around each product.
    queries, keys = tf.shape(query)[2], tf.shape(key)[2]
    query, key, value = (_to_tiles(x, axes=[-2]) for x in (query, key, value))
    real = tf.range(tf.shape(key)[2]) < keys
    mask = real if mask is None else real & _to_tiles(mask, axes=[-2, -1], broadcasts=True)
    if bias is not None:
        bias = _to_tiles(bias, axes=[-2, -1], broadcasts=True)
    return tf.split(_attend(query, key, value, mask, bias), [queries, -1], 2)[0]


def _to_tiles(x: tf.Tensor, axes: list[int], broadcasts: bool = False) -> tf.Tensor:
    """Pad `axes` to whole tiles. If `x` `broadcasts`, an axis of one entry stays as it is."""
    paddings: list[Any] = [[0, 0]] * x.shape.rank
    for axis in axes:
        size = tf.shape(x)[axis]
        filler = -size % _TILE
        paddings[axis] = [0, tf.where(size > 1, filler, 0) if broadcasts else filler]
    return tf.pad(x, paddings)


def _attend(
    query: tf.Tensor, key: tf.Tensor, value: tf.Tensor, mask: tf.Tensor | None, bias: tf.Tensor | None
) -> tf.Tensor:
    for_gpu = current_options().for_gpu
    scores = _dot_products(query, key)
    if bias is not None:
        scores += tf.cast(bias, scores.dtype)
    # A GPU has arithmetic to spare and little memory, so its backward pass works the weights out again.
    # With a position term that would move more bytes than keeping them does.
    keeps_weights = not for_gpu or bias is not None

    @tf.custom_gradient
    def average(scores: tf.Tensor, value: tf.Tensor) -> Any:
        weights = masked_softmax(scores, mask)
        if keeps_weights:
            weights = keep(weights)
        mean = keep(tf.matmul(weights, value))

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # As in FlashAttention, the softmax's sum over the keys is taken over the much narrower output.
            centre = tf.reduce_sum(tf.cast(upstream, tf.float32) * tf.cast(mean, tf.float32), -1, True)
            of_weights = tf.cast(tf.matmul(upstream, value, transpose_b=True), tf.float32)
            if for_gpu:
                # In the shape that cuBLAS reads, or XLA works it out a second time for the position term.
                flat = _by_head(weights) * tf.cast(_by_head(of_weights) - _by_head(centre), weights.dtype)
                of_scores = tf.reshape(flat, tf.shape(scores))
            else:
                of_scores = weights * tf.cast(of_weights - centre, weights.dtype)
            return of_scores, _sum_over_queries(weights, upstream)

        return mean, backward

    return average(scores, value)


def attention_weights(query: tf.Tensor, key: tf.Tensor, mask: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """The backward pass reads the weights that were kept, and so never needs the scores."""

    @tf.custom_gradient
    def softmax(scores: tf.Tensor) -> Any:
        weights = keep(masked_softmax(scores, mask))

        def backward(upstream: tf.Tensor) -> tf.Tensor:
            wide, upstream = tf.cast(weights, tf.float32), tf.cast(upstream, tf.float32)
            return tf.cast(wide * (upstream - tf.reduce_sum(upstream * wide, -1, True)), scores.dtype)

        return weights, backward

    return softmax(_dot_products(query, key) + bias)


@tf.custom_gradient
def weighted_values(weights: tf.Tensor, value: tf.Tensor) -> Any:
    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.matmul(upstream, value, transpose_b=True), _sum_over_queries(weights, upstream)

    return tf.matmul(weights, value), backward


def relative_scores(query: tf.Tensor, positions: tf.Tensor, keys: tf.Tensor | int) -> tf.Tensor:
    """The position term `[B, H, T, S]`, from `positions` `[H, 1 + S + T, d]`, whose first row is spare.

    A span of the queries meets only S + span of the offsets, so the product is taken span by span.
    XLA fuses away the copies that cutting takes.
    """
    count = _GPU_SPANS if current_options().for_gpu else _CPU_SPANS
    (batch, _, queries, _), (_, heads, _, dim) = tf.unstack(tf.shape(query), 4), query.shape
    span, groups, filler = -(-queries // count), heads * count, -queries % count
    reach = 1 + keys + span
    positions = tf.pad(positions, [[0, 0], [filler, 0], [0, 0]])
    met = tf.stack([positions[:, i * span : i * span + reach] for i in reversed(range(count))], 1)
    spans = tf.reshape(tf.pad(query, [[0, 0], [0, 0], [0, filler], [0, 0]]), [batch, groups, span, dim])
    spans = tf.reshape(tf.transpose(spans, [1, 0, 2, 3]), [1, groups, batch * span, dim])
    by_offset = _dot_products(spans, tf.reshape(met, [1, groups, reach, dim]))

    stride = keys + span
    slid = _crop(tf.reshape(by_offset, [groups, batch, span * reach]), span - 1, span * stride)
    by_key = _crop(tf.reshape(slid, [groups, batch, span, stride]), 1, keys)
    scores = tf.reshape(tf.transpose(by_key, [1, 0, 2, 3]), [batch, heads, queries + filler, keys])
    return tf.split(scores, [queries, filler], 2)[0]


def _by_head(x: tf.Tensor) -> tf.Tensor:
    """`[B, H, T, S]` to `[B * H, T, S]`."""
    return tf.reshape(x, [-1, tf.shape(x)[2], tf.shape(x)[3]])


def _crop(x: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    """A slice of the last axis. A three-way split's gradient is a plain copy, which a slice's is not."""
    return tf.split(x, [start, size, -1], -1)[1]


@tf.custom_gradient
def _dot_products(query: tf.Tensor, key: tf.Tensor) -> Any:
    """`[B, H, T, S]`."""

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.matmul(upstream, key), _sum_over_queries(upstream, query)

    return tf.matmul(query, key, transpose_b=True), backward


def _sum_over_queries(scores: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`[B, H, S, d]`: the product of `scores` `[B, H, T, S]`, transposed, and `x` `[B, H, T, d]`."""
    if current_options().for_gpu:
        return tf.matmul(scores, x, transpose_a=True)
    return _sum_over_queries_on_cpu(scores, x)


@cpu_form
def _sum_over_queries_on_cpu(scores: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    # XLA runs a batch of products with a transposed left side at half speed. So transpose the small operand
    # and the result, with reshapes that keep XLA from folding the transposes back in.
    batch, heads, queries, keys = tf.unstack(tf.shape(scores), 4)
    left = tf.reshape(tf.linalg.matrix_transpose(x), [-1, x.shape[3], queries])
    product = tf.matmul(left, tf.reshape(scores, [-1, queries, keys]))
    return tf.linalg.matrix_transpose(tf.reshape(product, [batch, heads, x.shape[3], keys]))
