"""The power spectrum for a window whose length is no power of two."""

import numpy as np
import tensorflow as tf

from asrkit.layers._functional import dense
from asrkit.runtime import cpu_form, current_options


def power_spectrogram(audio: tf.Tensor, window: int, hop: int) -> tf.Tensor:
    """Float32 `[B, S]` to `[B, T, window // 2 + 1]`, by periodic Hann windows, with no padding."""
    if not current_options().for_gpu:
        return _power_by_product(audio, window, hop)
    spectrum = tf.signal.stft(audio, window, hop, window)
    return tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))


@cpu_form
def _power_by_product(audio: tf.Tensor, window: int, hop: int) -> tf.Tensor:
    """The transform as a matrix, since LiteRT's FFT takes only powers of two.

    A GPU would take this product in TF32, whose rounding of the loud bands drowns the quiet ones.
    """
    waves = np.fft.rfft(np.diag(np.hanning(window + 1)[:-1]))
    kernel = np.concatenate([waves.real, waves.imag], 1).astype(np.float32)
    parts = tf.square(dense({"kernel": kernel}, tf.signal.frame(audio, window, hop)))
    return tf.add_n(tf.split(parts, 2, -1))
