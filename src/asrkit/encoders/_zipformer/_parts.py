"""The small parts that a Zipformer's embedding, blocks and stacks share."""

import math
from typing import Any

import keras
import tensorflow as tf

from asrkit.encoders._zipformer._training import Training, masked
from asrkit.layers import Module, Params, valid_frames


def swoosh_r(x: tf.Tensor) -> tf.Tensor:
    """The paper's equation 4. It passes through the origin."""
    return tf.nn.softplus(x - 1.0) - 0.08 * x - 0.313261687


def swoosh_l(x: tf.Tensor) -> tf.Tensor:
    """The same, shifted for modules whose units learn to be mostly off."""
    return tf.nn.softplus(x - 4.0) - 0.08 * x - 0.035


def bias_norm(p: Params, x: tf.Tensor, training: Training) -> tf.Tensor:
    """Equation 2: `x` over the root mean square of `x - bias`. Unlike LayerNorm, it retains some length."""
    wide = tf.cast(x, tf.float32)
    square = tf.reduce_mean(tf.square(wide - p["bias"]), -1, keepdims=True)
    gain = tf.exp(training.keep_within(p["log_scale"], -1.5, 1.5))
    return tf.cast(wide * (tf.math.rsqrt(square + 1e-12) * gain), x.dtype)


def bypass(
    p: Params, before: tf.Tensor, after: tf.Tensor, training: Training, skip_rate: Any = None
) -> tf.Tensor:
    """A learned share, for each channel, of the way from `before` to `after`."""
    share = training.keep_within(p["scale"], {0: 0.9, 20000: 0.2}, 1.0)
    if skip_rate is not None:
        share = masked(share, training.survivors(skip_rate))
    return before + (after - before) * tf.cast(share, before.dtype)


def downsample(p: Params, x: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`[B, T, D]` to `[B, ⌈T / n⌉, D]`, by `n` learned weights. A row's last frame fills its last group."""
    (factor,), dim, frames = p["weights"].shape, x.shape[-1], tf.shape(x)[1]
    is_last = tf.range(frames) == tf.expand_dims(lengths - 1, 1)
    last = tf.reduce_sum(x * tf.cast(tf.expand_dims(is_last, 2), x.dtype), 1, keepdims=True)
    groups = (frames + factor - 1) // factor
    x = tf.pad(x, [[0, 0], [0, groups * factor - frames], [0, 0]])
    x = tf.where(tf.expand_dims(valid_frames(lengths, groups * factor), 2), x, last)
    weights = tf.cast(tf.nn.softmax(p["weights"]), x.dtype)
    x = tf.reduce_sum(tf.reshape(x, [-1, groups, factor, dim]) * tf.expand_dims(weights, 1), 2)
    return x, (lengths + factor - 1) // factor


def upsample(x: tf.Tensor, factor: int, frames: tf.Tensor) -> tf.Tensor:
    """Repeat each frame of `[B, T, D]`, and keep the first `frames`."""
    repeated = tf.tile(x, [1, 1, factor])
    return tf.reshape(repeated, [tf.shape(x)[0], -1, x.shape[-1]])[:, :frames]


class ZipformerModule(Module):
    """Makes weights at icefall's first sizes. ScaledAdam's steps are relative, so none may start at zero."""

    _multiplies_by_dense = True

    def add_projection(
        self, path: str, inputs: int, outputs: int, gain: float | None = None, bias: bool = True
    ) -> None:
        """For `dense`. A small `gain` lets a module begin almost switched off."""
        self._dense_paths += (f"{path}/kernel",)
        bound = 1 / math.sqrt(inputs)
        self.add_param(f"{path}/kernel", (inputs, outputs), _uniform(bound * (gain or 1)))
        if bias:
            self.add_param(f"{path}/bias", (outputs,), _uniform(0.1 * gain if gain else bound))

    def add_taps(self, path: str, *shape: int, gain: float = 1.0) -> None:
        """A convolution whose output channels are the last axis."""
        bound = 1 / math.sqrt(math.prod(shape[:-1]))
        self.add_param(f"{path}/kernel", shape, _uniform(gain * bound))
        self.add_param(f"{path}/bias", shape[-1:], _uniform(bound))

    def add_bias_norm(self, path: str, dim: int) -> None:
        self.add_param(f"{path}/bias", (dim,), keras.initializers.RandomNormal(stddev=1e-4))
        self.add_param(f"{path}/log_scale", (1,), "ones")

    def add_bypass(self, path: str, dim: int) -> None:
        self.add_param(f"{path}/scale", (dim,), keras.initializers.Constant(0.5))


def _uniform(bound: float) -> keras.Initializer:
    return keras.initializers.RandomUniform(-bound, bound)
