"""LayerNorm with its gradient in closed form, which has a fifth of the ops to trace and compile."""

from typing import Any

import tensorflow as tf

from asrkit.runtime import keep


def _mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, -1, keepdims=True)


def layer_norm(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Normalise the last axis of float32 `x`."""
    leading = list(range(x.shape.rank - 1))

    @tf.custom_gradient
    def normalise(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> Any:
        centred = x - keep(_mean(x))
        gain = keep(tf.math.rsqrt(_mean(tf.square(centred)) + epsilon))
        normal = centred * gain

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            of_normal = upstream * scale
            of_x = gain * (of_normal - _mean(of_normal) - normal * _mean(of_normal * normal))
            return of_x, tf.reduce_sum(upstream * normal, leading), tf.reduce_sum(upstream, leading)

        return normal * scale + bias, backward

    return normalise(x, scale, bias)
