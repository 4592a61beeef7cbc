"""Zipformer's attention: one set of weights in each block, which three modules share."""

import math

import tensorflow as tf

from asrkit.encoders._zipformer._training import Training
from asrkit.layers import (
    Params,
    State,
    attention_weights,
    dense,
    merge_heads,
    relative_offsets,
    relative_scores,
    split_heads,
    weighted_values,
)


def position_embeddings(queries: tf.Tensor | int, keys: tf.Tensor | int, dim: int) -> tf.Tensor:
    """`[S + T, dim]`, for `relative_offsets(T, S)`: a Fourier series of the distance, squeezed into ±π/2.

    Near frames are told apart finely and far ones hardly at all, so any length works.
    """
    ahead = -tf.cast(relative_offsets(queries, keys), tf.float32)
    knee = math.sqrt(dim)
    compressed = knee * tf.sign(ahead) * tf.math.log(1 + tf.abs(ahead) / knee)
    angles = tf.math.atan2(compressed * (2 * math.pi / dim), tf.ones_like(compressed))  # LiteRT has no atan.
    angles = tf.expand_dims(angles, 1) * tf.range(1.0, dim // 2 + 1)
    waves = tf.reshape(tf.stack([tf.cos(angles), tf.sin(angles)], -1), [-1, dim])
    return tf.concat([waves[:, :-1], tf.ones_like(waves[:, :1])], 1)


def shared_weights(
    p: Params,
    x: tf.Tensor,
    positions: tf.Tensor,
    mask: tf.Tensor,
    heads: int,
    training: Training,
    cache: State | None,
) -> tf.Tensor:
    """`[B, T, D]` to the attention weights `[B, H, T, S]`. The projections learn the scores' scale."""
    x, position_dim = dense(p["input"], x), p["position"]["kernel"].shape[1]
    key_dim = (x.shape[-1] - position_dim) // 2
    query, key, position_query = tf.split(x, [key_dim, key_dim, position_dim], -1)
    key = training.balance(key, positive=(0.4, 0.6), magnitude=(0.0, 100.0), share=0.025)
    key = _with_past(training.whiten(split_heads(key, heads), 3.0, 6.0, strength=0.025), cache, "keys")

    position_query = training.skip(position_query, {0: 0.5, 4000: 0.0})
    position_query = split_heads(position_query, heads) * math.sqrt(position_dim / heads)  # Undoes its scale.
    positions = split_heads(dense(p["position"], tf.cast(positions, x.dtype))[None], heads)[0]
    by_position = relative_scores(position_query, positions, tf.shape(key)[2])
    return attention_weights(split_heads(query, heads), key, mask, by_position)


def self_attention(
    p: Params, x: tf.Tensor, weights: tf.Tensor, training: Training, cache: State | None, name: str
) -> tf.Tensor:
    """Values and an output projection, around weights that are given."""
    values = _with_past(split_heads(dense(p["input"], x), weights.shape[1]), cache, name)
    return training.whiten(dense(p["output"], merge_heads(weighted_values(weights, values))), 7.5, 22.5)


def nonlinear_attention(
    p: Params, x: tf.Tensor, weights: tf.Tensor, mask: tf.Tensor, training: Training, cache: State | None
) -> tf.Tensor:
    """The paper's figure 3: linear(A ⊙ attention(tanh(B) ⊙ C)), by the first head's weights."""
    weights = tf.split(weights, [1, weights.shape[1] - 1], 1)[0]
    if (attends := training.survivors({0: 0.25, 4000: 0.025})) is not None:
        # At times a plain mean, so that this module learns to summarise the utterance.
        within_reach = tf.cast(mask, tf.float32)
        even = within_reach / tf.maximum(tf.reduce_sum(within_reach, -1, keepdims=True), 1.0)
        weights = tf.where(tf.expand_dims(attends, 1), weights, tf.cast(even, weights.dtype))
    gate, values, outer_gate = tf.split(dense(p["input"], x), 3, -1)
    positive = {0: 0.25, 20000: 0.05}, {0: 0.75, 20000: 0.95}
    gate = tf.tanh(training.balance(gate, positive=positive, magnitude=(0.5, 5.0)))
    values = _with_past(tf.expand_dims(training.whiten(values, 5.0, 10.0) * gate, 1), cache, "gated_values")
    x = dense(p["output"], tf.squeeze(weighted_values(weights, values), 1) * outer_gate)
    x = training.whiten(x, 5.0, 15.0)
    return training.balance(x, positive=(0.3, 0.7), magnitude=({0: 0.004, 4000: 0.02}, 100.0), share=0.05)


def _with_past(x: tf.Tensor, cache: State | None, name: str) -> tf.Tensor:
    """In a stream, append `[B, H, T, d]` to the cache, and give all of it."""
    if cache is None:
        return x
    cache[name] = tf.concat([cache[name], x], 2)
    return cache[name]
