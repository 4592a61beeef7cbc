"""Convolutions as a CPU needs them. A GPU runs the plain ones, in cuDNN."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.runtime import cpu_form, keep

_NARROW_TAPS = 8


@cpu_form
def convolve_by_group(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """`tf.nn.conv1d` with an op for each group, since the grouped op has no gradient on a CPU."""
    groups = x.shape[-1] // kernel.shape[1]
    parts = zip(tf.split(x, groups, -1), tf.split(kernel, groups, -1), strict=True)
    return tf.concat([tf.nn.conv1d(*_narrowed(part, taps), stride, "VALID") for part, taps in parts], -1)


def _narrowed(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The same convolution with few taps, over shifted copies of `x` as further channels.

    The gradient of a kernel with 128 taps is about 50 times slower than that of its narrow form.
    """
    taps = kernel.shape[0]
    if taps <= _NARROW_TAPS or taps % _NARROW_TAPS:
        return x, kernel
    shifts = [x[:, start : start + _NARROW_TAPS - taps or None] for start in range(0, taps, _NARROW_TAPS)]
    return tf.concat(shifts, -1), tf.concat(tf.split(kernel, taps // _NARROW_TAPS), 1)


@cpu_form
@tf.custom_gradient
def depthwise_by_shifts(x: tf.Tensor, kernel: tf.Tensor) -> Any:
    """`[B, K - 1 + T, D]` and `[K, D]` to `[B, T, D]`.

    XLA fuses shifted multiply-adds into one loop, several times faster than its grouped convolution.
    """
    size, taps = kernel.shape[0], tf.unstack(kernel)

    def correlate(padded: tf.Tensor, taps: list[tf.Tensor]) -> tf.Tensor:
        shape = tf.shape(padded) - [0, size - 1, 0]
        return tf.add_n([tf.slice(padded, [0, shift, 0], shape) * tap for shift, tap in enumerate(taps)])

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        padded = tf.pad(upstream, [[0, 0], [size - 1, size - 1], [0, 0]])
        return correlate(padded, taps[::-1]), _tap_gradients(x, upstream, size)

    return correlate(x, taps), backward


def _tap_gradients(x: tf.Tensor, upstream: tf.Tensor, size: int) -> tf.Tensor:
    """`[K, D]`: for each tap k, the sum of `x[:, t + k] * upstream[:, t]`.

    With time cut into spans of K frames, those sums lie on the diagonals of one small product per channel.
    """
    frames, dim = tf.shape(upstream)[1], upstream.shape[2]
    spans = (frames + size - 1) // size

    def cut(x: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        x = tf.pad(x, [[0, 0], [0, count * size - tf.shape(x)[1]], [0, 0]])
        return tf.reshape(x, [-1, count, size, dim])

    x = cut(x, spans + 1)
    reached = tf.reshape(tf.concat([x[:, :-1], x[:, 1:]], 2), [-1, 2 * size, dim])
    pairs = tf.einsum("nid,njd->dij", tf.reshape(cut(upstream, spans), [-1, size, dim]), reached)
    # Reading the rows one element longer turns diagonals into columns.
    slid = tf.reshape(tf.pad(tf.reshape(pairs, [dim, -1]), [[0, 0], [0, size]]), [dim, size, -1])
    return tf.transpose(tf.reduce_sum(slid[:, :, :size], 1))


@cpu_form
def with_gradient_by_patches(
    convolution: Callable[..., tf.Tensor], x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor
) -> tf.Tensor:
    """`convolution(x, kernel, bias)`, which is 3 × 3 with stride 2 and a ReLU.

    The kernel's gradient is taken as a matrix product, which is several times faster.
    """

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> Any:
        y = convolution(x, kernel, bias)

        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            upstream = tf.raw_ops.ReluGrad(gradients=upstream, features=y)
            of_bias = tf.reduce_sum(tf.reshape(upstream, [-1, kernel.shape[3]]), 0)
            return *_gradients_by_patches(x, kernel, upstream, (2, 2)), of_bias

        return y, backward

    return convolve(x, kernel, bias)


@cpu_form
def depthwise_by_product(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A centred depthwise convolution of `[B, T, F, D]`, as one matrix product for each channel.

    Each product takes a span of frames, with all their bands, through a banded matrix. That is five times the
    arithmetic, and still, with its gradients, many times faster than XLA's grouped convolution.
    """
    (rows, columns, dim), bands = kernel.shape, x.shape[2]
    batch, frames, span = tf.shape(x)[0], tf.shape(x)[1], rows - 1
    in_time = np.arange(2 * span)[:, None, None] - np.arange(span)[:, None] == np.arange(rows)
    in_bands = (
        np.arange(bands)[:, None, None] - np.arange(bands)[:, None] == np.arange(columns) - columns // 2
    )
    matrix = tf.einsum("ijd,fgj->dfgi", kernel, tf.constant(in_bands, kernel.dtype))
    matrix = tf.einsum("dfgi,sti->dsftg", matrix, tf.constant(in_time, kernel.dtype))

    spans = (frames + span - 1) // span
    x = tf.pad(x, [[0, 0], [rows // 2, (spans + 1) * span - frames - rows // 2], [0, 0], [0, 0]])
    x = tf.reshape(tf.transpose(tf.reshape(x, [-1, dim])), [dim, batch, spans + 1, span * bands])
    pairs = keep(tf.reshape(tf.concat([x[:, :, :-1], x[:, :, 1:]], 3), [dim, -1, 2 * span * bands]))
    y = tf.matmul(pairs, keep(tf.reshape(matrix, [dim, 2 * span * bands, span * bands])))
    return tf.reshape(tf.transpose(tf.reshape(y, [dim, -1])), [batch, -1, bands, dim])[:, :frames]


@cpu_form
def convolve_by_patches(x: tf.Tensor, kernel: tf.Tensor, strides: tuple[int, int]) -> tf.Tensor:
    """`tf.nn.conv2d` with no padding, whose kernel's gradient is a matrix product."""

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> Any:
        def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return _gradients_by_patches(x, kernel, upstream, strides)

        return tf.nn.conv2d(x, kernel, strides, "VALID"), backward

    return convolve(keep(x), kernel)  # Or XLA would work out x again for each of the nine taps.


def _gradients_by_patches(
    x: tf.Tensor, kernel: tf.Tensor, upstream: tf.Tensor, strides: tuple[int, int]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Of `x` and of a 3 × 3 `kernel`."""
    shape, (_, _, inputs, outputs) = tf.shape(x), kernel.shape
    cells = tf.reshape(tf.range(tf.reduce_prod(shape[:3])), shape[:3])
    corners = tf.reshape(cells[:, : -2 : strides[0], : -2 : strides[1]], [-1, 1])
    window = tf.reshape(tf.range(3)[:, None] * shape[2] + tf.range(3), [9])
    patches = tf.reshape(tf.gather(tf.reshape(x, [-1, inputs]), corners + window), [-1, 9 * inputs])
    of_kernel = tf.matmul(patches, tf.reshape(upstream, [-1, outputs]), transpose_a=True)
    of_x = tf.nn.conv2d_transpose(upstream, kernel, shape, strides, "VALID")
    return of_x, tf.reshape(of_kernel, kernel.shape)
