"""Adding a bias inside a block's program for a GPU."""

from typing import Any

import tensorflow as tf

from asrkit.runtime import sum_of_rows


@tf.custom_gradient
def add_bias(x: tf.Tensor, bias: tf.Tensor) -> Any:
    """`[..., D]` and a float32 `[D]`. Rounding the bias first would be a launch of its own."""

    def backward(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return upstream, sum_of_rows(tf.cast(upstream, tf.float32))

    return tf.cast(tf.cast(x, tf.float32) + bias, x.dtype), backward
