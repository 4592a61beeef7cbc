"""Zipformer's Conv-Embed: three convolutions over time and frequency, and a ConvNeXt layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from asrkit.encoders._zipformer._parts import ZipformerModule, bias_norm, swoosh_l, swoosh_r
from asrkit.encoders._zipformer._training import Progress, Training
from asrkit.layers import Params, convolve_2d, dense, depthwise_convolve_2d, valid_frames, window_count

SHORTEST = 9  # Feature frames that the three convolutions span.
REACH = 3  # The ConvNeXt layer's, on each side, in its own frames.
LOOKAHEAD = 7 + 2 * REACH  # Feature frames that a frame needs beyond its own two.


def embedded_lengths(lengths: Any) -> Any:
    """For an integer, an array or a tensor."""
    return window_count(lengths, size=9, stride=2)


class _Context(NamedTuple):
    lengths: tf.Tensor  # [B], of the features.
    frame_mask: tf.Tensor  # [B, T'], true for the frames that lie within the utterance.
    progress: Progress | None


def embed(p: Params, x: tf.Tensor, context: _Context, *, rate: float) -> tf.Tensor:
    """Features `[B, T, F]` to `[B, (T - 7) // 2, D]`."""
    progress, frame_mask = context.progress, context.frame_mask
    x = tf.pad(tf.expand_dims(x, 3), [[0, 0], [0, 0], [1, 1], [0, 0]])
    lengths = context.lengths
    for index, (strides, largest) in enumerate([((1, 1), 1.0), ((2, 2), 4.0), ((1, 2), 4.0)]):
        x, lengths = convolve_2d(p[f"conv_{index}"], x, strides), (lengths - 3) // strides[0] + 1
        if index == 0 and progress:
            x = _with_weaker_gradient(x)
        training = _on_cells(progress, valid_frames(lengths, tf.shape(x)[1]), x)
        x = _as_map(swoosh_r(training.balance(_as_cells(x), magnitude=(0.2, largest))), x)
    x = _convnext(p["convnext"], x, frame_mask, progress)

    training = Training(progress and progress.folded(0), frame_mask, rate)
    x = dense(p["output"], tf.reshape(x, [-1, tf.shape(x)[1], x.shape[2] * x.shape[3]]))
    x = training.whiten(x, 4.0, 8.0, strength=0.02)
    return training.dropout(bias_norm(p["norm"], x, training))


def _convnext(p: Params, x: tf.Tensor, frame_mask: tf.Tensor, progress: Progress | None) -> tf.Tensor:
    """Liu et al. 2022, on `[B, T, F, C]`."""
    x *= tf.cast(tf.reshape(frame_mask, [-1, tf.shape(x)[1], 1, 1]), x.dtype)
    training = _on_cells(progress and progress.folded(1), frame_mask, x)
    y = depthwise_convolve_2d(p["depthwise"], x)
    y = training.balance(dense(p["expand"], _as_cells(y)), positive=(0.3, 1.0), magnitude=(0.75, 5.0))
    y = _as_cells(x) + training.skip(dense(p["contract"], swoosh_l(y)), {0: 0.2, 20000: 0.015})
    y = _as_map(training.balance(y, positive=(0.4, 0.6), magnitude=(1.0, 6.0)), x)
    if progress is None:
        return y
    by_band = Training(progress, frame_mask).whiten(tf.transpose(y, [0, 2, 1, 3]), 5.0, 5.0)
    return tf.transpose(by_band, [0, 2, 1, 3])


@tf.custom_gradient
def _with_weaker_gradient(x: tf.Tensor) -> Any:
    """The first convolution's gradient would otherwise be the first to overflow in float16."""
    return tf.identity(x), lambda upstream: 0.2 * upstream


def _as_cells(x: tf.Tensor) -> tf.Tensor:
    """`[B, T, F, C]` to `[B, T * F, C]`."""
    return tf.reshape(x, [-1, tf.shape(x)[1] * x.shape[2], x.shape[3]])


def _as_map(cells: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.reshape(cells, [-1, tf.shape(like)[1], like.shape[2], like.shape[3]])


def _on_cells(progress: Progress | None, frame_mask: tf.Tensor, x: tf.Tensor) -> Training:
    """For `_as_cells(x)`. A sample will do for the statistics: one cell of a frame, in each band by turns."""
    bands = x.shape[2]
    cell_mask = tf.reshape(tf.tile(tf.expand_dims(frame_mask, 2), [1, 1, bands]), [tf.shape(x)[0], -1])
    return Training(progress, cell_mask, stride=bands + 1)


class ZipformerEmbedding(ZipformerModule):
    """Halves the frame rate. No convolution pads in time but the ConvNeXt layer's."""

    def __init__(self, *, dim: int, channels: Sequence[int], dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dim, self.channels, self.dropout = dim, list(channels), dropout

    def build(self, input_shape: Any) -> None:
        self.feature_dim = input_shape[-1]
        bands, width = ((self.feature_dim - 1) // 2 - 1) // 2, self.channels[-1]
        if bands < 1:
            raise ValueError(f"a Zipformer needs at least 7 features in a frame, not {self.feature_dim}")
        for index, (inputs, outputs) in enumerate(zip([1, *self.channels], self.channels, strict=False)):
            # These gains keep normalised features at their size. icefall's would bury them under the biases.
            self.add_taps(f"conv_{index}", 3, 3, inputs, outputs, gain=6.0 if index else 1.7)
        self.add_taps("convnext/depthwise", 2 * REACH + 1, 2 * REACH + 1, width)
        self.add_projection("convnext/expand", width, 3 * width)
        self.add_projection("convnext/contract", 3 * width, width, gain=0.01)
        self.add_projection("output", bands * width, self.dim)
        self.add_bias_norm("norm", self.dim)

    def transform(
        self, x: tf.Tensor, lengths: tf.Tensor, frame_mask: tf.Tensor, progress: Progress | None = None
    ) -> tf.Tensor:
        """`x` is finite, and has at least `SHORTEST` frames."""
        context = _Context(lengths, frame_mask, progress)
        return self.run(embed, x, context, training=progress is not None, rate=self.dropout)
