"""Pure functions that blocks are made of. `p` is a branch of a `Module`'s params."""

import math
from typing import Any

import tensorflow as tf

from asrkit.layers._module import Params
from asrkit.layers._random import dropout, fold
from asrkit.runtime import inside_xla, keep


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """By erf, which takes a quarter less time than the erfc of `tf.nn.gelu`."""
    return 0.5 * x * (1.0 + tf.math.erf(x * math.sqrt(0.5)))


ACTIVATIONS = {"relu": tf.nn.relu, "gelu": gelu, "swish": swish}


def valid_frames(lengths: tf.Tensor, size: tf.Tensor | int) -> tf.Tensor:
    """`[B, size]`, true before each row's length."""
    return tf.range(size)[None, :] < tf.cast(lengths, tf.int32)[:, None]


def zero_padding(x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Set `[B, T]` or `[B, T, D]` to zero past each row's length, whatever was there (NaN too)."""
    valid = valid_frames(lengths, tf.shape(x)[1])
    return tf.where(valid if x.shape.rank == 2 else valid[:, :, None], x, tf.zeros((), x.dtype))


def dense(p: Params, x: tf.Tensor) -> tf.Tensor:
    """`[..., I]` to `[..., O]`, as one 2-D product, which is faster than a broadcast one."""
    if x.shape.rank == 2:
        y = keep(tf.matmul(x, tf.cast(p["kernel"], x.dtype)))
        return tf.nn.bias_add(y, tf.cast(p["bias"], x.dtype)) if "bias" in p else y
    inputs, outputs = p["kernel"].shape
    y = tf.reshape(dense(p, tf.reshape(x, [-1, inputs])), tf.concat([tf.shape(x)[:-1], [outputs]], 0))
    y.set_shape([*x.shape[:-1], outputs])
    return y


def _narrowed(x: tf.Tensor, kernel: tf.Tensor, size: int = 8) -> tuple[tf.Tensor, tf.Tensor]:
    """The same convolution with `size` taps, over shifted copies of `x` as further channels.

    On a CPU, the gradient of a kernel with 128 taps is about 50 times slower than that of its narrow form.
    """
    taps = kernel.shape[0]
    if taps <= size or taps % size:
        return x, kernel
    shifts = [x[:, start : start + size - taps or None] for start in range(0, taps, size)]
    return tf.concat(shifts, -1), tf.concat(tf.split(kernel, taps // size), 1)


def convolve(p: Params, x: tf.Tensor, *, stride: int = 1, padding: tuple[int, int] = (0, 0)) -> tf.Tensor:
    """`[B, T, I]` to `[B, T', O]`. A kernel `[K, I / G, O]` convolves `G` groups of channels apart."""
    kernel = tf.cast(p["kernel"], x.dtype)
    x = tf.pad(x, [(0, 0), padding, (0, 0)]) if any(padding) else x
    groups = x.shape[-1] // kernel.shape[1]
    # One op for each group, since TensorFlow's grouped convolution has no gradient on a CPU.
    parts = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
    y = tf.concat([tf.nn.conv1d(*_narrowed(part, taps), stride, "VALID") for part, taps in parts], -1)
    return tf.nn.bias_add(y, tf.cast(p["bias"], x.dtype)) if "bias" in p else y


def layer_norm(p: Params, x: tf.Tensor, epsilon: float = 1e-5) -> tf.Tensor:
    """Normalise the last axis, in float32."""
    leading = list(range(x.shape.rank - 1))

    def mean(x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(x, -1, keepdims=True)

    def normalise(x: tf.Tensor, scale: tf.Tensor, bias: tf.Tensor) -> Any:
        centred = x - keep(mean(x))
        gain = keep(tf.math.rsqrt(mean(tf.square(centred)) + epsilon))
        normal = centred * gain

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            of_normal = upstream * scale
            of_x = gain * (of_normal - mean(of_normal) - normal * mean(of_normal * normal))
            return of_x, tf.reduce_sum(upstream * normal, leading), tf.reduce_sum(upstream, leading)

        return normal * scale + bias, backward

    # The closed form of the gradient has a fifth of the ops to trace and compile.
    inputs = tf.cast(x, tf.float32), p["scale"], p["bias"]
    return tf.cast(tf.custom_gradient(normalise)(*inputs) if inside_xla() else normalise(*inputs)[0], x.dtype)


def feed_forward(
    p: Params, x: tf.Tensor, seed: tf.Tensor | None, *, activation: str, rate: float
) -> tf.Tensor:
    hidden = dropout(ACTIVATIONS[activation](dense(p["expand"], x)), rate, fold(seed, 0))
    return dropout(dense(p["contract"], hidden), rate, fold(seed, 1))


def embed(table: tf.Tensor, ids: tf.Tensor, dtype: str) -> tf.Tensor:
    # The reshape costs nothing and makes the gradient dense, which every optimizer and all-reduce takes.
    return tf.cast(tf.gather(tf.reshape(table, table.shape), ids), dtype)


def sinusoids(positions: tf.Tensor, dim: int) -> tf.Tensor:
    """`[N]` positions to `[N, dim]` float32: sines, then cosines."""
    rates = tf.exp(tf.range(dim // 2, dtype=tf.float32) * (-2 * math.log(10000.0) / dim))
    angles = tf.cast(positions, tf.float32)[:, None] * rates
    return tf.concat([tf.sin(angles), tf.cos(angles)], -1)
