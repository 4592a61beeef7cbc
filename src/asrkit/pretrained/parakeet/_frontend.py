"""Parakeet's log-mel features."""

from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers import Frontend, mel_filters, register, valid_frames, zero_padding

_POWER_FLOOR, _DEVIATION_FLOOR = 2.0**-24, 1e-5


def fft_size(sample_rate: int) -> int:
    """The power of two that holds a window of 25 ms."""
    return 1 << (sample_rate // 40 - 1).bit_length()


def equal_area_filters(sample_rate: int, mels: int) -> np.ndarray:
    """`[bins, mels]`."""
    return mel_filters(sample_rate, fft_size(sample_rate), mels, "slaney")


@register
class ParakeetFrontend(Frontend):
    """Pre-emphasis, log-mel features from 25 ms windows every 10 ms, and each band scaled over the utterance.

    Frame `t` is centred on sample `t * hop`, and `floor(samples / hop)` come out.

    Its arguments are the settings of `model.frontend` with `type: parakeet`.
    """

    def __init__(
        self,
        *,
        sample_rate: int = defaults.PARAKEET.sample_rate,
        mels: int = defaults.PARAKEET.mels,
        preemphasis: float = defaults.PARAKEET.preemphasis,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sample_rate, self.feature_dim, self.preemphasis = sample_rate, mels, preemphasis
        self.hop, self.window, self.fft_size = sample_rate // 100, sample_rate // 40, fft_size(sample_rate)

    def build(self, input_shape: Any = None) -> None:
        def filters(shape: Any, dtype: Any = None) -> tf.Tensor:
            return tf.constant(equal_area_filters(self.sample_rate, self.feature_dim), tf.float32)

        self.add_param("filters", (self.fft_size // 2 + 1, self.feature_dim), filters, trainable=False)

    def output_lengths(self, samples: Any) -> Any:
        return samples // self.hop

    def call(self, audio: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        previous = tf.pad(audio, [[0, 0], [1, 0]])[:, :-1]
        emphasised = zero_padding(audio - self.preemphasis * previous, lengths)
        frames = self.output_lengths(tf.cast(lengths, tf.int32))
        return _standardize(self._log_mel(emphasised), frames), frames

    def _log_mel(self, audio: tf.Tensor) -> tf.Tensor:
        """`[B, S]` to `[B, T, mels]`, with at least one frame."""
        samples, before = tf.shape(audio)[1], self.window // 2
        needed = (tf.maximum(self.output_lengths(samples), 1) - 1) * self.hop + self.window
        audio = tf.pad(audio, [[0, 0], [before, self.window]])[:, :needed]
        spectrum = tf.signal.stft(audio, self.window, self.hop, self.fft_size, _symmetric_hann)
        power = tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))
        # log(mel + floor), less a constant. A silent band is then exactly 0, with no rounding to magnify.
        return tf.math.log(tf.tensordot(power, self.params()["filters"], 1) / _POWER_FLOOR + 1.0)


def _symmetric_hann(size: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.constant(np.hanning(tf.get_static_value(size)), dtype)


def _standardize(features: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
    """Give each band of `[B, T, F]` zero mean and a sample deviation of one over its row's own frames."""
    valid = tf.cast(valid_frames(lengths, tf.shape(features)[1]), tf.float32)[:, :, None]
    count = tf.reduce_sum(valid, 1, keepdims=True)
    centred = (features - tf.reduce_sum(features * valid, 1, keepdims=True) / tf.maximum(count, 1.0)) * valid
    variance = tf.reduce_sum(tf.square(centred), 1, keepdims=True) / tf.maximum(count - 1.0, 1.0)
    return centred / (tf.sqrt(variance) + _DEVIATION_FLOOR)
