"""The mel spectrogram with few copies, each of which costs a CPU about half as much as the FFT does."""

from typing import Any

import tensorflow as tf

from asrkit.runtime import cpu_form


@cpu_form
def mel_power(audio: tf.Tensor, filters: tf.Tensor, window: int, hop: int, fft_size: int) -> tf.Tensor:
    """`[B, S]` to `[B, T, mels]`: the power of `tf.signal.stft`, through `filters` `[bins, mels]`."""
    # Frames as long as the FFT, under a window that ends in zeros, need no padding.
    spare = fft_size - window
    frames = tf.signal.frame(tf.pad(audio, [[0, 0], [0, spare]]), fft_size, hop)
    spectrum = tf.signal.rfft(frames * tf.pad(tf.signal.hann_window(window), [[0, spare]]), [fft_size])
    # With each filter's weights twice, the product adds up the real and the imaginary parts as they lie.
    squares = tf.reshape(tf.square(_parts(spectrum)), [-1, 2 * filters.shape[0]])
    power = tf.matmul(squares, tf.repeat(filters, 2, 0))
    return tf.reshape(power, [tf.shape(frames)[0], tf.shape(frames)[1], filters.shape[1]])


@tf.custom_gradient
def _parts(x: tf.Tensor) -> Any:
    """Complex `[...]` as float `[..., 2]`, in the same memory."""
    return tf.bitcast(x, tf.float32), lambda upstream: tf.bitcast(upstream, tf.complex64)
