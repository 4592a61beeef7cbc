"""Convolutions over time, or over time and frequency, as pure functions. Kernels have their taps first."""

import tensorflow as tf

from asrkit.layers._functional import add_bias
from asrkit.layers._module import Params
from asrkit.layers._tuned import convolution as tuned
from asrkit.runtime import current_options, inside_xla, keep


def convolve(p: Params, x: tf.Tensor, *, stride: int = 1, padding: tuple[int, int] = (0, 0)) -> tf.Tensor:
    """`[B, T, I]` to `[B, T', O]`. A kernel `[K, I / G, O]` convolves `G` groups of channels apart."""
    kernel = tf.cast(p["kernel"], x.dtype)
    if any(padding):
        x = tf.pad(x, [(0, 0), padding, (0, 0)])
    if current_options().for_gpu:
        return add_bias(p, tf.nn.conv1d(x, kernel, stride, "VALID"))
    return add_bias(p, tuned.convolve_by_group(x, kernel, stride))


def depthwise_convolve(p: Params, x: tf.Tensor) -> tf.Tensor:
    """`[B, K - 1 + T, D]` to `[B, T, D]`. The kernel `[K, D]` convolves each channel by itself."""
    kernel = tf.cast(p["kernel"], x.dtype)
    if inside_xla() and not current_options().for_gpu:
        y = keep(tuned.depthwise_by_shifts(x, kernel))
    else:
        y = keep(tf.nn.depthwise_conv2d(x[:, None], kernel[None, :, :, None], [1] * 4, "VALID")[:, 0])
    return add_bias(p, y)


def convolve_2d(p: Params, x: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """`[B, T, F, I]` to `[B, T', F', O]`, by a kernel `[3, 3, I, O]`, with no padding."""
    kernel = tf.cast(p["kernel"], x.dtype)
    if inside_xla() and not current_options().for_gpu:
        return add_bias(p, keep(tuned.convolve_by_patches(x, kernel, strides)))
    return add_bias(p, keep(tf.nn.conv2d(x, kernel, strides, "VALID")))


def depthwise_convolve_2d(p: Params, x: tf.Tensor) -> tf.Tensor:
    """`[B, T, F, D]` to the same, by a centred kernel `[K, L, D]` of odd sizes."""
    kernel = tf.cast(p["kernel"], x.dtype)
    if inside_xla() and not current_options().for_gpu:
        return add_bias(p, keep(tuned.depthwise_by_product(x, kernel)))
    return add_bias(p, keep(tf.nn.depthwise_conv2d(x, tf.expand_dims(kernel, 3), [1] * 4, "SAME")))
