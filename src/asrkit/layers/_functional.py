"""Pure functions that blocks are made of. `p` is a branch of a `Module`'s params."""

import math
from typing import Any

import tensorflow as tf

from asrkit.layers._module import Params
from asrkit.layers._random import dropout, fold
from asrkit.layers._tuned import bias as tuned_bias, norm as tuned_norm
from asrkit.runtime import current_options, inside_xla, keep

_MASKED = -1e9  # Finite, so that a filler row with nothing to attend to gives no NaN.


def swish(x: tf.Tensor) -> tf.Tensor:
    return x * tf.sigmoid(x)


def gelu(x: tf.Tensor) -> tf.Tensor:
    """By erf, which takes a quarter less time than the erfc of `tf.nn.gelu`."""
    return 0.5 * x * (1.0 + tf.math.erf(x * math.sqrt(0.5)))


ACTIVATIONS = {"relu": tf.nn.relu, "gelu": gelu, "swish": swish}


def window_count(length: Any, size: int, stride: int) -> Any:
    """How many whole windows fit in `length`."""
    count = (length - size) // stride + 1
    return (count + abs(count)) // 2  # At least 0, for an integer, an array or a tensor.


def valid_frames(lengths: tf.Tensor, size: tf.Tensor | int) -> tf.Tensor:
    """`[B, size]`, true before each row's length."""
    return tf.range(size)[None, :] < tf.cast(lengths, tf.int32)[:, None]


def zero_padding(x: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Set `[B, T]` or `[B, T, D]` to zero past each row's length, whatever was there (NaN too)."""
    valid = valid_frames(lengths, tf.shape(x)[1])
    return tf.where(valid if x.shape.rank == 2 else valid[:, :, None], x, tf.zeros((), x.dtype))


def dense(p: Params, x: tf.Tensor) -> tf.Tensor:
    """`[..., I]` to `[..., O]`: `x @ p["kernel"]`, plus `p["bias"]` if there is one.

    With `lora_down` `[I, R]` and `lora_up` `[R, O]` in `p`, it adds `(x @ lora_down) @ lora_up`.
    """
    if x.shape.rank == 2:
        y = tf.matmul(x, tf.cast(p["kernel"], x.dtype))
        if "lora_down" in p:
            low_rank = keep(tf.matmul(x, tf.cast(p["lora_down"], x.dtype)))
            y += tf.matmul(low_rank, tf.cast(p["lora_up"], x.dtype))
        return add_bias(p, keep(y))
    # One 2-D product is faster than a broadcast one.
    inputs, outputs = p["kernel"].shape
    y = tf.reshape(dense(p, tf.reshape(x, [-1, inputs])), tf.concat([tf.shape(x)[:-1], [outputs]], 0))
    y.set_shape([*x.shape[:-1], outputs])
    return y


def without_lora(p: Params) -> Params:
    """`dense`'s params with any LoRA factors added into the kernel, for code that needs the matrix itself."""
    if "lora_down" not in p:
        return p
    plain = {name: weight for name, weight in p.items() if name not in ("lora_down", "lora_up")}
    return plain | {"kernel": p["kernel"] + tf.matmul(p["lora_down"], p["lora_up"])}


def add_bias(p: Params, x: tf.Tensor) -> tf.Tensor:
    if "bias" not in p:
        return x
    if inside_xla() and current_options().for_gpu:
        return tuned_bias.add_bias(x, p["bias"])
    return tf.nn.bias_add(x, tf.cast(p["bias"], x.dtype))


def layer_norm(p: Params, x: tf.Tensor, epsilon: float = 1e-5) -> tf.Tensor:
    """Normalise the last axis of `[..., D]` in float32, then apply `p["scale"]` and `p["bias"]`, `[D]`."""
    wide = tf.cast(x, tf.float32)
    if inside_xla():
        return tf.cast(tuned_norm.layer_norm(wide, p["scale"], p["bias"], epsilon), x.dtype)
    centred = wide - tf.reduce_mean(wide, -1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), -1, keepdims=True)
    return tf.cast(centred * tf.math.rsqrt(variance + epsilon) * p["scale"] + p["bias"], x.dtype)


def frozen_batch_norm(p: Params, x: tf.Tensor, epsilon: float = 1e-5) -> tf.Tensor:
    """BatchNorm on `[..., D]` by the stored `p["mean"]` and `p["variance"]`, never by the batch's."""
    gain = p["scale"] * tf.math.rsqrt(p["variance"] + epsilon)
    return tf.cast((tf.cast(x, tf.float32) - p["mean"]) * gain + p["bias"], x.dtype)


def masked_softmax(scores: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Softmax over the last axis, in float32, giving no weight where `mask` is false."""
    wide = tf.cast(scores, tf.float32)
    if mask is not None:
        wide = tf.where(mask, wide, _MASKED)
    return tf.cast(tf.nn.softmax(wide), scores.dtype)


def feed_forward(
    p: Params, x: tf.Tensor, seed: tf.Tensor | None, *, activation: str, rate: float
) -> tf.Tensor:
    """`[..., D]` to the same, through the wider layer `expand` and back through `contract`."""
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
