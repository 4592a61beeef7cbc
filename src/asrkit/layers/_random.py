"""Stateless randomness. A seed is an int64 tensor in [0, 2**31): a scalar, or one per utterance."""

import tensorflow as tf

from asrkit.runtime import keep, will_be_compiled

_PRIME = 2**31 - 1


def fresh_seed(shape: tf.Tensor | tuple[()] = ()) -> tf.Tensor:
    return tf.random.uniform(shape, maxval=_PRIME, dtype=tf.int64)


def training_seed(seed: tf.Tensor | int | None, training: bool | None) -> tf.Tensor | None:
    """The seed for dropout: none outside training, and a fresh one if the caller gave none."""
    if not training:
        return None
    return fresh_seed() if seed is None else tf.cast(seed, tf.int64)


def fold(seed: tf.Tensor | None, index: int) -> tf.Tensor | None:
    """A seed of its own for the `index`th user of `seed`."""
    return None if seed is None else (seed * 48271 + (index + 1)) % _PRIME


def _scramble(x: tf.Tensor) -> tf.Tensor:
    """A 32-bit hash of uint32, or of int64 below 2**32, by xor-shifts and odd multipliers."""
    for shift, multiplier in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
        x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, tf.constant(shift, x.dtype))) * multiplier
        if x.dtype == tf.int64:
            x = tf.bitwise.bitwise_and(x, tf.constant(2**32 - 1, tf.int64))
    return x


def uniform_per_row(seeds: tf.Tensor, count: tf.Tensor | int) -> tf.Tensor:
    """`[B, count]` numbers in [0, 1). Each depends only on its row's seed and its column."""
    columns = tf.cast(tf.range(count), tf.int64)
    bits = _scramble(tf.bitwise.bitwise_xor(_scramble(seeds)[:, None], columns))
    return tf.cast(bits // 256, tf.float32) / 2**24


def dropout(x: tf.Tensor, rate: float, seed: tf.Tensor | None) -> tf.Tensor:
    """Inverted dropout on `[..., D]`; with no seed, `x` itself."""
    if seed is None or not rate:
        return x
    shape = tf.shape(x)
    if will_be_compiled():
        # A hash of the position fuses into its consumer, so no mask is ever stored.
        rows = tf.cast(tf.range(tf.reduce_prod(shape[:-1])), tf.uint32)
        row_keys = tf.reshape(_scramble(rows + _scramble(tf.cast(seed, tf.uint32))), shape[:-1])
        bits = _scramble(keep(row_keys)[..., None] + tf.cast(tf.range(shape[-1]), tf.uint32))
        survives = bits >= tf.constant(int(rate * 2**32), tf.uint32)
    else:
        survives = tf.random.stateless_uniform(shape, tf.stack([seed, seed])) >= rate
    return x * tf.cast(survives, x.dtype) * (1 / (1 - rate))
