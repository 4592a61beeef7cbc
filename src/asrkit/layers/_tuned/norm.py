"""LayerNorm with its gradient in closed form, which has a fifth of the ops to trace and compile."""

from typing import Any

import tensorflow as tf

from asrkit.runtime import current_options, keep, sum_of_rows


def layer_norm(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Normalise the last axis of float32 `x`.

    For a GPU, no mean is subtracted by itself. XLA would take that for a softmax-like pattern and give it
    a kernel of its own, which cannot share a pass with the residual sum or with the weights' gradients.
    """
    for_gpu = current_options().for_gpu

    @tf.custom_gradient
    def normalise(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> Any:
        mean = _mean(x)
        if for_gpu:
            gain = keep(tf.math.rsqrt(tf.nn.relu(_mean(tf.square(x)) - tf.square(mean)) + epsilon))
            normal = x * gain - keep(mean * gain)
        else:
            centred = x - keep(mean)
            gain = keep(tf.math.rsqrt(_mean(tf.square(centred)) + epsilon))
            normal = centred * gain

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            of_normal = upstream * scale
            offset, slope = _mean(of_normal), _mean(of_normal * normal)
            if for_gpu:
                of_x = gain * of_normal - (normal * (gain * slope) + gain * offset)
            else:
                of_x = gain * (of_normal - offset - normal * slope)
            return of_x, sum_of_rows(upstream * normal), sum_of_rows(upstream)

        return normal * scale + bias, backward

    return normalise(x, scale, bias)


def _mean(x: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(x, -1, keepdims=True)
