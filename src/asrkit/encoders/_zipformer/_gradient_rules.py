"""The identity, with a gradient that also steers activations and weights into a healthy range.

Statistics are each utterance's own, over its real frames. So an utterance's gradient depends neither on its
padding nor on its batch. Each addition is proportional to the gradient that arrives, so a loss scale cancels.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

Range = tuple[Any, Any]

_TINY = 1e-20
_RMS_PER_MAGNITUDE = math.sqrt(math.pi / 2)  # For a Gaussian.
_WHITENED_FRAMES = 4  # Every fourth.
_TURNED_BACK = -0.2  # icefall reverses such a gradient in 60% of its updates.


def _with_gradient(x: tf.Tensor, rule: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """`x`, whose gradient becomes `rule(x, gradient)`, worked out in float32."""

    @tf.custom_gradient
    def identity(x: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tf.Tensor:
            return tf.cast(rule(tf.cast(x, tf.float32), tf.cast(upstream, tf.float32)), x.dtype)

        return tf.identity(x), backward

    return identity(x)


def balance(
    x: tf.Tensor, frame_mask: tf.Tensor, *, positive: Range, magnitude: Range, strength: Any, stride: int = 1
) -> tf.Tensor:
    """The balancer (the paper's appendix A.3.1), for each channel of `[B, T, D]`.

    Args:
        positive: The least and the greatest share of a channel's values that may be positive.
        magnitude: The same for their mean absolute value.
        strength: The addition's root mean square, as a share of the gradient's size.
        stride: The statistics are of every so many frames.
    """

    def rule(x: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        shares, sample = _shares(frame_mask[:, ::stride]), x[:, ::stride]
        mean, square = tf.matmul(shares, sample), tf.matmul(shares, tf.square(sample)) + _TINY
        # Rounding may leave a constant channel with a variance far below its real one.
        variance = tf.maximum(square - tf.square(mean), 1e-5 * square)
        deviation = tf.sqrt(variance)
        offset = mean / deviation
        of_offset = _side(offset, *map(_offset_for, positive))
        of_size = _side(tf.sqrt(square), *(_RMS_PER_MAGNITUDE * limit for limit in magnitude))
        # The penalties are |offset − its limit| and |log(size / its limit)|. Up to a factor, their gradient
        # is `level + slope * z` for the standardised z, whose mean square is `level² + slope²`.
        level = of_offset + of_size * mean * deviation / square
        slope = of_size * variance / square - of_offset * offset
        scale = strength * tf.math.rsqrt(tf.square(level) + tf.square(slope) + _TINY)
        return gradient + tf.abs(gradient) * (scale * level + scale * slope / deviation * (x - mean))

    return _with_gradient(x, rule)


def whiten(x: tf.Tensor, frame_mask: tf.Tensor, *, limit: Any, strength: float) -> tf.Tensor:
    """The whitener (appendix A.3.2), on `[B, G, T, D]`, for `G` groups of channels.

    How far a covariance C is from white is D · tr(C²) / tr(C)², which is 1 at best. An utterance has too few
    frames to estimate C, but tr(C²) is also the mean squared product of two different frames.

    Args:
        limit: Above this, that ratio is penalised.
        strength: The addition's norm, as a share of the gradient's.
    """

    def rule(x: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        centred = x - tf.matmul(_shares(frame_mask)[:, None], x)
        real = tf.cast(frame_mask[:, None, ::_WHITENED_FRAMES, None], tf.float32)
        frames = centred[:, :, ::_WHITENED_FRAMES] * real
        count = _row_sums(real) * x.shape[1]
        pairs = count * (_row_sums(real) - 1)
        power = _row_sums(tf.square(frames)) / (count + _TINY)
        frames *= tf.math.rsqrt(power + _TINY)

        places = tf.range(tf.shape(frames)[2])
        products = tf.where(places[:, None] == places, 0.0, tf.matmul(frames, frames, transpose_b=True))
        squares = _row_sums(tf.square(products))
        # The ratio's gradient, up to a factor.
        addition = tf.matmul(products, frames) - squares / (count + _TINY) * frames
        sizes = tf.sqrt(_row_sums(tf.square(gradient))) * tf.math.rsqrt(_row_sums(tf.square(addition)) + 1e-8)
        addition *= tf.where(x.shape[3] * squares > limit * pairs, strength * sizes, 0.0)

        spread = tf.pad(addition[:, :, :, None], [[0, 0], [0, 0], [0, 0], [0, _WHITENED_FRAMES - 1], [0, 0]])
        spread = tf.reshape(spread, [tf.shape(x)[0], x.shape[1], -1, x.shape[3]])
        return gradient + spread[:, :, : tf.shape(x)[2]]

    return _with_gradient(x, rule)


def keep_within(weight: tf.Tensor, rows: tf.Tensor, lowest: Any, highest: Any) -> tf.Tensor:
    """`[D]` as `[rows, 1, D]`. A row's gradient is turned back if it would lead further out of the range."""

    def rule(weight: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        leads_out = gradient * _side(weight, lowest, highest) < 0
        return tf.where(leads_out, _TURNED_BACK * gradient, gradient)

    return _with_gradient(weight + tf.zeros([rows, 1, 1]), rule)


def _side(x: tf.Tensor, lowest: Any, highest: Any) -> tf.Tensor:
    """−1 below the range, 1 above it, and 0 in it."""
    return tf.cast(x > highest, tf.float32) - tf.cast(x < lowest, tf.float32)


def _offset_for(positive_share: Any) -> tf.Tensor:
    """The mean over the deviation that stands for this share: icefall's approximation of erf⁻¹(2p − 1)."""
    return 0.407 * tf.math.log((positive_share + 5e-11) / (1 - positive_share + 5e-11))


def _shares(frame_mask: tf.Tensor) -> tf.Tensor:
    """`[B, 1, T]`, whose product with `[B, T, D]` is the mean over the real frames."""
    real = tf.cast(frame_mask[:, None, :], tf.float32)
    return real / tf.maximum(tf.reduce_sum(real, -1, keepdims=True), 1.0)


def _row_sums(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(x, [1, 2, 3], keepdims=True)
