"""Waveforms to normalised log-mel features, on the device."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from asrkit.config import defaults
from asrkit.layers._functional import valid_frames, zero_padding
from asrkit.layers._learning import current_learning
from asrkit.layers._mel import mel_filters
from asrkit.layers._module import Module, State, one_of, register
from asrkit.layers._tuned import spectrum as tuned
from asrkit.runtime import current_options

_POWER_FLOOR = 1e-8  # About the quantisation noise of 16-bit audio, so digital silence is no outlier.
_VARIANCE_FLOOR = 1e-3


class Frontend(Module):
    """Maps `(audio [B, S], lengths)` to `(features [B, T, feature_dim], lengths)`, always in float32.

    A subclass sets the attributes below and writes `call(audio, lengths)`, which must not read the padding.
    With `initial_state` and `step`, it streams.

    Attributes:
        sample_rate: The rate of the audio.
        feature_dim: The width of the features.
        hop: Samples per feature frame.
        max_samples: The longest input that it can take, if there is a limit.
        has_constant_matrices: Whether it multiplies by constants, which an 8-bit export would round.
        fills_rows: Whether every row that is not empty comes out with all the frames.
    """

    sample_rate: int
    feature_dim: int
    hop: int
    max_samples: int | None = None
    has_constant_matrices = False
    fills_rows = False

    def __init__(self, *, name: str = "frontend", **kwargs: Any) -> None:
        super().__init__(name=name, **{**kwargs, "dtype": "float32"})

    def output_lengths(self, samples: Any) -> Any:
        """Frames for a number of samples: an integer, an array or a tensor."""
        return (samples + (self.hop - 1)) // self.hop

    def adapt(self, waveforms: Iterable[np.ndarray]) -> None:
        """Learn whatever statistics the front end needs from a sample of the training audio."""

    @property
    def is_adapted(self) -> bool:
        """Whether it has those statistics already, so that the trainer must leave them alone."""
        return False

    def streaming_obstacle(self) -> str | None:
        """Why this layer cannot stream, or `None` if it can."""
        if type(self).step is Frontend.step:
            return f"its front end ({type(self).__name__}) has no step, so it needs the whole utterance"
        return None

    def initial_state(self, batch: tf.Tensor | int) -> State:
        """The state before a stream's first chunk: a flat dict of batch-first tensors of fixed shapes."""
        return {}

    def step(self, audio: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[tf.Tensor, tf.Tensor, State]:
        """The next `[B, n * hop]` samples of a stream; only a row's last piece may have a shorter length."""
        raise NotImplementedError


@register
class LogMel(Frontend):
    """Log-mel features from 25 ms windows every 10 ms.

    Frame `t` ends at sample `(t + 1) * hop`, so no frame looks ahead and `ceil(samples / hop)` come out.

    Its arguments are the settings of `model.frontend` with `type: log_mel`.
    """

    def __init__(
        self,
        *,
        sample_rate: int = defaults.LOG_MEL.sample_rate,
        mels: int = defaults.LOG_MEL.mels,
        normalization: str = defaults.LOG_MEL.normalization,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sample_rate, self.feature_dim = sample_rate, mels
        self.normalization = one_of("normalization", normalization, ("global", "utterance"))
        self.hop, self.window = sample_rate // 100, sample_rate // 40
        self.fft_size = 1 << (self.window - 1).bit_length()

    def build(self, input_shape: Any = None) -> None:
        bins = self.fft_size // 2 + 1
        self.add_param("filters", (bins, self.feature_dim), self._mel_filters, trainable=False)
        if self.normalization == "global":
            self.add_param("mean", (self.feature_dim,), "zeros", trainable=False)
            self.add_param("variance", (self.feature_dim,), "ones", trainable=False)

    def _mel_filters(self, shape: Any, dtype: Any = None) -> tf.Tensor:
        return tf.constant(mel_filters(self.sample_rate, self.fft_size, shape[1], None), dtype or tf.float32)

    def _log_mel(self, audio: tf.Tensor) -> tf.Tensor:
        """`[B, window - hop + T * hop]` to `[B, T, mels]`."""
        filters = self.params()["filters"]
        if current_learning() and not current_options().for_gpu:  # Exports lack the tuned form's ops.
            mels = tuned.mel_power(audio, filters, self.window, self.hop, self.fft_size)
        else:
            spectrum = tf.signal.stft(audio, self.window, self.hop, self.fft_size)
            power = tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))
            mels = tf.tensordot(power, filters, 1)
        return tf.math.log(mels + _POWER_FLOOR)

    def _framed_log_mel(self, audio: tf.Tensor) -> tf.Tensor:
        samples = tf.shape(audio)[1]
        tail = tf.maximum(self.output_lengths(samples), 1) * self.hop - samples
        return self._log_mel(tf.pad(audio, [[0, 0], [self.window - self.hop, tail]]))

    def _normalize(self, features: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        if self.normalization == "global":
            p = self.params()
            mean, variance = p["mean"], p["variance"]
        else:
            valid = tf.cast(valid_frames(lengths, tf.shape(features)[1]), tf.float32)[:, :, None]
            shares = valid / tf.maximum(tf.reduce_sum(valid, 1, keepdims=True), 1.0)
            mean = tf.reduce_sum(features * shares, 1, keepdims=True)
            variance = tf.reduce_sum(tf.square(features - mean) * shares, 1, keepdims=True)
        return zero_padding((features - mean) * tf.math.rsqrt(variance + _VARIANCE_FLOOR), lengths)

    def call(self, audio: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        frames = self.output_lengths(tf.cast(lengths, tf.int32))
        features = self._framed_log_mel(zero_padding(audio, lengths))
        return self._normalize(features, frames), frames

    def adapt(self, waveforms: Iterable[np.ndarray]) -> None:
        """Set the global mean and variance from unpadded mono waveforms."""
        if self.normalization != "global":
            return
        if not self.built:
            self.build()
        log_mel = tf.function(self._framed_log_mel, [tf.TensorSpec([1, None])], autograph=False)
        frames = [log_mel(np.asarray(audio, np.float32)[None]).numpy()[0] for audio in waveforms]
        features = np.concatenate(frames, dtype=np.float64)
        self._own_weights["mean"].assign(features.mean(0))
        self._own_weights["variance"].assign(features.var(0))

    @property
    def is_adapted(self) -> bool:
        return "mean" in self._own_weights and bool(self._own_weights["mean"].numpy().any())

    def streaming_obstacle(self) -> str | None:
        if self.normalization == "utterance":
            return "its features are normalised per utterance (model.frontend.normalization)"
        return None

    def initial_state(self, batch: tf.Tensor | int) -> State:
        return {"samples": tf.zeros([batch, self.window - self.hop])}

    def step(self, audio: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[tf.Tensor, tf.Tensor, State]:
        joined = tf.concat([state["samples"], zero_padding(audio, lengths)], 1)
        frames = self.output_lengths(lengths)
        features = self._normalize(self._log_mel(joined), frames)
        return features, frames, {"samples": joined[:, self.hop - self.window :]}
