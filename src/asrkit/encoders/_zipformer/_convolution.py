"""Zipformer's convolution module, and its causal form, which may look ahead to the end of a chunk."""

from typing import NamedTuple

import tensorflow as tf

from asrkit.encoders._zipformer._parts import swoosh_r
from asrkit.encoders._zipformer._training import Training
from asrkit.layers import Params, State, add_bias, dense, depthwise_convolve
from asrkit.runtime import keep


class Chunks(NamedTuple):
    """Where each frame lies in its chunk.

    Attributes:
        before, after: `[B, T, 1]`: the frames of its chunk on either side of it.
    """

    before: tf.Tensor
    after: tf.Tensor

    @classmethod
    def of(cls, frames: tf.Tensor | int, sizes: tf.Tensor) -> "Chunks":
        sizes = tf.reshape(tf.maximum(sizes, 1), [-1, 1, 1])
        before = tf.reshape(tf.range(frames), [1, -1, 1]) % sizes
        return cls(before, sizes - 1 - before)


def convolution_module(
    p: Params,
    x: tf.Tensor,
    frame_mask: tf.Tensor,
    chunks: Chunks | None,
    is_one_chunk: bool,
    training: Training,
    cache: State | None,
    name: str,
) -> tf.Tensor:
    """Pointwise with a GLU, depthwise, SwooshR and pointwise again. With `chunks`, it is causal."""
    signal, gate = tf.split(dense(p["input"], x), 2, -1)
    gate = training.balance(
        gate, positive=({0: 0.05, 8000: 0.025}, 1.0), magnitude=(1.5, {0: 5.0, 8000: 10.0})
    )
    x = signal * tf.sigmoid(gate) * tf.cast(tf.expand_dims(frame_mask, 2), x.dtype)
    reach = p["depthwise"]["kernel"].shape[0] // 2
    padded = tf.pad(x, [[0, 0], [reach, reach], [0, 0]])
    if chunks is None:
        x = depthwise_convolve(p["depthwise"], padded)
    else:
        if cache is None:
            past = tf.pad(x, [[0, 0], [reach, 0], [0, 0]])
        else:
            past = cache[name] = tf.concat([cache[name], x], 1)
        if is_one_chunk:
            within = depthwise_convolve(p["depthwise"], padded)
        else:
            within = _within_chunks(p["depthwise"], padded, chunks)
        x = depthwise_convolve(p["past_depthwise"], past) + within * _edge_gains(p["edges"], chunks, x.dtype)
    x = training.balance(x, positive=({0: 0.1, 8000: 0.05}, 1.0), magnitude=({0: 0.2, 20000: 0.5}, 10.0))
    return dense(p["output"], swoosh_r(training.whiten(x, 7.5, 15.0)))


def _within_chunks(p: Params, padded: tf.Tensor, chunks: Chunks) -> tf.Tensor:
    """`depthwise_convolve`, with zeros for what lies beyond a frame's chunk."""
    taps = tf.unstack(tf.cast(p["kernel"], padded.dtype))
    reach, shape = len(taps) // 2, tf.shape(padded) - [0, len(taps) - 1, 0]
    terms = []
    for shift, tap in enumerate(taps):
        inside = chunks.before >= reach - shift if shift < reach else chunks.after >= shift - reach
        terms.append(tf.slice(padded, [0, shift, 0], shape) * tf.cast(inside, padded.dtype) * tap)
    return add_bias(p, keep(tf.add_n(terms)))


def _edge_gains(edges: tf.Tensor, chunks: Chunks, dtype: tf.DType) -> tf.Tensor:
    """`[B, T, D]`. `edges` `[2K, D]` is what a chunk's first K frames add to a gain of 1, and its last K."""
    places = tf.range(edges.shape[0] // 2)
    near = tf.concat([chunks.before == places, chunks.after == places[::-1]], -1)
    return 1 + dense({"kernel": edges}, tf.cast(near, dtype))
