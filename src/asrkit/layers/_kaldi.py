"""Kaldi's log-mel filter bank, which icefall and w2v-BERT use."""

import numpy as np
import tensorflow as tf

KALDI_WINDOW, KALDI_HOP, KALDI_RATE = 400, 160, 16000

_FFT_SIZE, _PREEMPHASIS, _LOWEST_HERTZ = 512, 0.97, 20.0
_FLOOR = float(np.finfo(np.float32).eps)


def kaldi_log_mel(audio: tf.Tensor, mels: int, highest_hertz: float) -> tf.Tensor:
    """Float32 `[B, S]` at 16 kHz to `[B, (S - 240) // 160, mels]`, with no padding and no dither."""
    frames = tf.signal.frame(audio, KALDI_WINDOW, KALDI_HOP)
    frames -= tf.reduce_mean(frames, -1, keepdims=True)
    frames -= _PREEMPHASIS * tf.concat([frames[:, :, :1], frames[:, :, :-1]], -1)
    povey_window = (np.hanning(KALDI_WINDOW) ** 0.85).astype(np.float32)
    spectrum = tf.signal.rfft(frames * povey_window, [_FFT_SIZE])
    power = tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))
    return tf.math.log(tf.maximum(tf.tensordot(power, _filters(mels, highest_hertz), 1), _FLOOR))


def _filters(mels: int, highest_hertz: float) -> np.ndarray:
    """`[bins, mels]`: triangles that are straight on HTK's mel scale."""

    def mel(hertz: np.ndarray) -> np.ndarray:
        return 1127 * np.log1p(hertz / 700)

    lowest, highest = mel(np.array([_LOWEST_HERTZ, highest_hertz]))
    edges, spacing = np.linspace(lowest, highest, mels + 2, retstep=True)
    bins = mel(np.fft.rfftfreq(_FFT_SIZE, 1 / KALDI_RATE))
    return np.maximum(1 - np.abs(bins[:, None] - edges[1:-1]) / spacing, 0).astype(np.float32)
