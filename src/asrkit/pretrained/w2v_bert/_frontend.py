"""w2v-BERT's filter bank."""

from typing import Any

import tensorflow as tf

from asrkit.layers import (
    KALDI_HOP,
    KALDI_RATE,
    KALDI_WINDOW,
    Frontend,
    kaldi_log_mel,
    register,
    valid_frames,
    window_count,
    zero_padding,
)

_FULL_SCALE = 2.0**15  # Kaldi reads 16-bit integers, which decides where the logarithm's floor lies.


def _windows(samples: Any) -> Any:
    return window_count(samples, KALDI_WINDOW, KALDI_HOP)


@register
class W2VBertFrontend(Frontend):
    """Kaldi's log-mel features, with each band scaled over the utterance, and two windows in a frame.

    A last window that has no partner gives a frame of zeros.
    """

    sample_rate, hop, has_constant_matrices = KALDI_RATE, 2 * KALDI_HOP, True

    def __init__(self, *, mels: int = 80, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mels, self.feature_dim = mels, 2 * mels

    def output_lengths(self, samples: Any) -> Any:
        return (_windows(samples) + 1) // 2

    def call(self, audio: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths, samples = tf.cast(lengths, tf.int32), tf.shape(audio)[1]
        frames = tf.maximum(self.output_lengths(samples), 1)
        needed = frames * self.hop + KALDI_WINDOW - KALDI_HOP
        audio = tf.pad(zero_padding(audio, lengths), [[0, 0], [0, tf.maximum(needed - samples, 0)]])
        x = kaldi_log_mel(_FULL_SCALE * audio, self.mels, KALDI_RATE / 2)

        valid = tf.expand_dims(tf.cast(valid_frames(_windows(lengths), 2 * frames), tf.float32), 2)
        count = tf.reduce_sum(valid, 1, keepdims=True)
        x -= tf.reduce_sum(x * valid, 1, keepdims=True) / tf.maximum(count, 1.0)
        variance = tf.reduce_sum(tf.square(x) * valid, 1, keepdims=True) / tf.maximum(count - 1, 1.0)
        x = tf.reshape(x * tf.math.rsqrt(variance + 1e-7), [-1, frames, self.feature_dim])
        return zero_padding(x, _windows(lengths) // 2), self.output_lengths(lengths)
