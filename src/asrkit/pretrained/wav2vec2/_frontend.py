"""wav2vec 2.0's convolutions over the waveform."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from asrkit.layers import (
    Frontend,
    convolve,
    gelu,
    layer_norm,
    one_of,
    register,
    valid_frames,
    window_count,
    zero_padding,
)


def _standardize(x: tf.Tensor, lengths: tf.Tensor, epsilon: float, scale: Any = 1.0) -> tf.Tensor:
    """Give each channel of `[B, T, D]` zero mean and a deviation of `scale` over its row's own frames."""
    valid = tf.cast(valid_frames(lengths, tf.shape(x)[1]), x.dtype)[:, None, :]
    shares = valid / tf.maximum(tf.reduce_sum(valid, -1, keepdims=True), 1.0)
    centred = x - tf.matmul(shares, x)
    return centred * (scale * tf.math.rsqrt(tf.matmul(shares, tf.square(centred)) + epsilon))


@register
class Wav2Vec2Frontend(Frontend):
    """Strided convolutions, then layer normalisation. Unlike other front ends, it has weights that learn.

    Args:
        sample_rate: The rate of the audio.
        channels, kernel_sizes, strides: One entry for each convolution.
        bias: Whether the convolutions have one.
        normalization: "group" normalises the first convolution's channels over time, as the base models do;
            "layer" normalises every convolution's frames, as most large ones do.
        standardize: Give each waveform zero mean and unit variance first.
        final_norm: Whether the layer normalisation at the end is there. Some HuBERT models have none.
    """

    def __init__(
        self,
        *,
        sample_rate: int = 16000,
        channels: Sequence[int] = (512,) * 7,
        kernel_sizes: Sequence[int] = (10, 3, 3, 3, 3, 2, 2),
        strides: Sequence[int] = (5, 2, 2, 2, 2, 2, 2),
        bias: bool = False,
        normalization: str = "group",
        standardize: bool = True,
        final_norm: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sample_rate, self.feature_dim, self.hop = sample_rate, channels[-1], math.prod(strides)
        self.channels, self.kernel_sizes, self.strides = list(channels), list(kernel_sizes), list(strides)
        self.normalization = one_of("normalization", normalization, ("group", "layer"))
        self.bias, self.standardize, self.final_norm = bias, standardize, final_norm
        self.window = 1 + sum((size - 1) * math.prod(strides[:i]) for i, size in enumerate(kernel_sizes))

    def build(self, input_shape: Any = None) -> None:
        inputs = 1
        for index, (size, outputs) in enumerate(zip(self.kernel_sizes, self.channels, strict=True)):
            self.add_convolution(f"conv_{index}", size, inputs, outputs, self.bias)
            if index == 0 or self.normalization == "layer":
                self.add_norm(f"conv_{index}/norm", outputs)
            inputs = outputs
        if self.final_norm:
            self.add_norm("norm", self.feature_dim)

    def output_lengths(self, samples: Any) -> Any:
        return window_count(samples, self.window, self.hop)

    def call(self, audio: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        p, lengths = self.params(), tf.cast(lengths, tf.int32)
        missing = tf.maximum(self.window - tf.shape(audio)[1], 0)
        x = tf.expand_dims(tf.pad(zero_padding(audio, lengths), [[0, 0], [0, missing]]), 2)
        if self.standardize:
            x = _standardize(x, lengths, 1e-7)
        # No convolution pads, so a valid frame never reads past its row's end.
        for index, stride in enumerate(self.strides):
            layer = p[f"conv_{index}"]
            x = convolve(layer, x, stride=stride)
            if self.normalization == "layer":
                x = layer_norm(layer["norm"], x)
            elif index == 0:
                windows, norm = window_count(lengths, self.kernel_sizes[0], stride), layer["norm"]
                x = tf.nn.bias_add(_standardize(x, windows, 1e-5, norm["scale"]), norm["bias"])
            x = gelu(x)
        frames = self.output_lengths(lengths)
        return zero_padding(layer_norm(p["norm"], x) if self.final_norm else x, frames), frames
