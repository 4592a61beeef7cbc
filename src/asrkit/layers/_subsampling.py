"""Strided convolutions that lower the frame rate."""

from typing import Any

import keras
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers._functional import add_bias, dense, valid_frames, zero_padding
from asrkit.layers._module import Module, Params, State, one_of, register
from asrkit.layers._tuned import convolution as tuned
from asrkit.runtime import current_options


def _convolution(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    strides = (2, 1) if kernel.shape[1] == 1 else (2, 2)
    return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel, strides, "VALID"), bias))


@register
class Subsampling(Module):
    """`[B, T, F]` to `[B, ceil(T / factor), dim]`, by convolutions of size 3 and stride 2, then a projection.

    Output frame `t` ends at input frame `t * factor`. So the layer is causal, and a valid frame never reads
    padding.

    Args:
        dim: Output width.
        factor: 1 (the projection alone), 2, 4 or 8.
        kind: "conv2d" convolves over time and frequency; "conv1d" over time alone, for much less work.
        channels: Channels of the convolutions; by default `dim`.

    Example:
        >>> y, lengths = Subsampling(dim=144)(tf.zeros([2, 100, 80]), tf.constant([100, 61]))
        >>> y.shape, lengths.numpy().tolist()
        (TensorShape([2, 25, 144]), [25, 16])
    """

    def __init__(
        self,
        *,
        dim: int,
        factor: int = defaults.CONFORMER.subsampling,
        kind: str = defaults.CONFORMER.subsampling_kind,
        channels: int | None = None,
        name: str = "subsampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.dim, self.channels = dim, channels or dim
        self.factor = one_of("the subsampling factor", factor, (1, 2, 4, 8))
        self.kind = one_of("the subsampling kind", kind, ("conv2d", "conv1d"))
        self.depth = factor.bit_length() - 1
        self.history = 2 * (factor - 1)

    def build(self, input_shape: Any) -> None:
        self.feature_dim = input_shape[-1]
        planar = self.kind == "conv2d"
        bands, channels = (self.feature_dim, 1) if planar else (1, self.feature_dim)
        for index in range(self.depth):
            shape = (3, 3 if planar else 1, channels, self.channels)
            self.add_param(f"conv_{index}/kernel", shape, "he_uniform")
            self.add_param(f"conv_{index}/bias", (self.channels,), "zeros")
            bands, channels = (bands - 1) // 2 if planar else 1, self.channels
        if bands < 1:
            raise ValueError(f"{self.feature_dim} bands are too few for {self.factor}× conv2d subsampling")
        self.flat_dim = bands * channels
        self.add_dense("projection", self.flat_dim, self.dim)

    def output_lengths(self, lengths: Any) -> Any:
        return (lengths + (self.factor - 1)) // self.factor

    def _convolve(self, x: tf.Tensor) -> tf.Tensor:
        """`[B, history + T, F]` to `[B, ceil(T / factor), dim]`."""
        p = self.params()
        planar = self.kind == "conv2d"
        x = tf.cast(tf.expand_dims(x, 3 if planar else 2), self.compute_dtype)
        options = current_options()
        for index in range(self.depth):
            kernel, bias = (tf.cast(p[f"conv_{index}"][name], x.dtype) for name in ("kernel", "bias"))
            if planar and options.xla and not options.for_gpu:
                x = tuned.with_gradient_by_patches(_convolution, x, kernel, bias)
            else:
                x = _convolution(x, kernel, bias)
        return dense(p["projection"], tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1], self.flat_dim]))

    def call(self, x: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = tf.pad(zero_padding(x, lengths), [[0, 0], [self.history, 0], [0, 0]])
        return self._convolve(x), self.output_lengths(lengths)

    def initial_state(self, batch: tf.Tensor | int) -> State:
        return {"features": tf.zeros([batch, self.history, self.feature_dim])} if self.history else {}

    def step(self, x: tf.Tensor, state: State) -> tuple[tf.Tensor, State]:
        """The next `[B, n * factor, F]` frames of a stream."""
        if not self.history:
            return self._convolve(x), {}
        joined = tf.concat([state["features"], x], 1)
        return self._convolve(joined), {"features": joined[:, -self.history :]}


@register
class SeparableSubsampling(Module):
    """FastConformer's subsampling: `[B, T, F]` to `[B, ceil(T / factor), dim]`.

    Each stage is a 3 × 3 convolution of stride 2 and a ReLU. All but the first are depthwise-separable.
    Output frame `t` is centred on input frame `t * factor`, so it looks ahead and cannot stream.

    Args:
        dim: Output width.
        factor: 2, 4, 8 or 16.
        channels: Channels of the convolutions.

    Example:
        >>> y, lengths = SeparableSubsampling(dim=144)(tf.zeros([2, 100, 80]), tf.constant([100, 61]))
        >>> y.shape, lengths.numpy().tolist()
        (TensorShape([2, 13, 144]), [13, 8])
    """

    def __init__(
        self,
        *,
        dim: int,
        factor: int = defaults.FASTCONFORMER.subsampling,
        channels: int = 256,
        name: str = "subsampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.dim, self.channels = dim, channels
        self.factor = one_of("the subsampling factor", factor, (2, 4, 8, 16))
        self.depth = factor.bit_length() - 1

    def build(self, input_shape: Any) -> None:
        channels, taps = self.channels, keras.initializers.RandomUniform(-(3**-0.5), 3**-0.5)
        kernels = [("conv_0", (3, 3, 1, channels), "he_uniform")]
        for stage in range(1, self.depth):
            kernels.append((f"depthwise_{stage}", (3, 3, channels, 1), taps))
            kernels.append((f"pointwise_{stage}", (1, 1, channels, channels), "he_uniform"))
        for name, shape, initializer in kernels:
            self.add_param(f"{name}/kernel", shape, initializer)
            self.add_param(f"{name}/bias", (channels,), "zeros")
        self.flat_dim = -(-input_shape[-1] // self.factor) * channels
        self.add_dense("projection", self.flat_dim, self.dim)

    def call(self, x: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        p = self.params()
        x = _convolve_2d(p["conv_0"], tf.expand_dims(zero_padding(x, lengths), -1), stride=2, padding=1)
        x, lengths = tf.nn.relu(x), (lengths + 1) // 2
        for stage in range(1, self.depth):
            x *= tf.cast(valid_frames(lengths, tf.shape(x)[1]), x.dtype)[:, :, None, None]
            x = _depthwise_2d(p[f"depthwise_{stage}"], x)
            x, lengths = tf.nn.relu(_convolve_2d(p[f"pointwise_{stage}"], x)), (lengths + 1) // 2
        return dense(p["projection"], tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1], self.flat_dim])), lengths


def _convolve_2d(p: Params, x: tf.Tensor, stride: int = 1, padding: int = 0) -> tf.Tensor:
    if padding:
        x = tf.pad(x, [[0, 0], [padding, padding], [padding, padding], [0, 0]])
    return add_bias(p, tf.nn.conv2d(x, tf.cast(p["kernel"], x.dtype), stride, "VALID"))


def _depthwise_2d(p: Params, x: tf.Tensor) -> tf.Tensor:
    x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    return add_bias(p, tf.nn.depthwise_conv2d(x, tf.cast(p["kernel"], x.dtype), [1, 2, 2, 1], "VALID"))
