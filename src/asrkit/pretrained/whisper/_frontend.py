"""Whisper's log-mel features."""

from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.layers import (
    Frontend,
    dense,
    mel_filters,
    power_spectrogram,
    register,
    valid_frames,
    zero_padding,
)

_WINDOW = 400
_POWER_FLOOR = 1e-10
_DECADES = 8.0  # The range that is kept, below each utterance's loudest value.


@register
class WhisperFrontend(Frontend):
    """Log-mel features from centred 25 ms windows every 10 ms, scaled as Whisper was trained.

    A row that is longer than `max_samples` comes out as NaN, and is never cut short.

    Args:
        mels: Bands.
        max_frames: The frames that the encoder has positions for.
        short_context: Give each utterance its own length. Otherwise silence fills it up to `max_frames`.
    """

    sample_rate, hop = 16000, 160
    max_samples: int
    has_constant_matrices = True

    def __init__(
        self, *, mels: int = 80, max_frames: int = 3000, short_context: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.feature_dim, self.max_frames, self.short_context = mels, max_frames, short_context
        self.max_samples = max_frames * self.hop
        self.fills_rows = not short_context

    def build(self, input_shape: Any = None) -> None:
        self._filters = mel_filters(self.sample_rate, _WINDOW, self.feature_dim, "slaney")

    def output_lengths(self, samples: Any) -> Any:
        if self.short_context:
            return super().output_lengths(samples)
        return (samples + (self.max_samples - 1)) // self.max_samples * self.max_frames

    def _power(self, audio: tf.Tensor) -> tf.Tensor:
        """`[B, S]` to `[B, T, mels]`, up to the last frame whose window touches the audio."""
        samples = tf.shape(audio)[1]
        size = tf.minimum(((samples + (self.hop - 1)) // self.hop + 2) * self.hop, self.max_samples)
        audio = tf.pad(audio, [[0, 0], [0, tf.maximum(size - samples, 0)]])[:, :size]
        audio = tf.pad(audio, [[0, 0], [_WINDOW // 2, _WINDOW // 2 - self.hop]], "REFLECT")
        return dense({"kernel": self._filters}, power_spectrogram(audio, _WINDOW, self.hop))

    def call(self, audio: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths = tf.cast(lengths, tf.int32)
        frames = tf.minimum(self.output_lengths(lengths), self.max_frames)
        power = self._power(zero_padding(audio, lengths))
        if self.short_context:
            power = power[:, : tf.maximum(self.output_lengths(tf.shape(audio)[1]), 1)]
        else:
            power = tf.pad(power, [[0, 0], [0, self.max_frames - tf.shape(power)[1]], [0, 0]])
            power.set_shape([None, self.max_frames, self.feature_dim])
        valid = valid_frames(frames, tf.shape(power)[1])[:, :, None]
        decades = tf.math.log(tf.maximum(tf.where(valid, power, 0.0), _POWER_FLOOR)) / np.log(10)
        decades = tf.maximum(decades, tf.reduce_max(decades, [1, 2], keepdims=True) - _DECADES)
        features = tf.where(lengths[:, None, None] > self.max_samples, np.nan, (decades + 4) / 4)
        return zero_padding(features, frames), frames
