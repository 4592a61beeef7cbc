"""Kaldi's filter bank, as lhotse sets it up for icefall."""

from typing import Any

import tensorflow as tf

from asrkit.layers import (
    KALDI_HOP,
    KALDI_RATE,
    KALDI_WINDOW,
    Frontend,
    State,
    kaldi_log_mel,
    register,
    zero_padding,
)

_HIGHEST_HERTZ = 7600.0
_OVERLAP = KALDI_WINDOW - KALDI_HOP


@register
class IcefallFrontend(Frontend):
    """Log-mel features, not normalised. Windows are centred on their 10 ms, and mirrored at the ends.

    Args:
        mels: Mel bands.
        causal: End each window with its 10 ms, so that it can stream. That delays the audio by 7.5 ms.
    """

    sample_rate, hop, has_constant_matrices = KALDI_RATE, KALDI_HOP, True

    def __init__(self, *, mels: int = 80, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.feature_dim, self.causal = mels, causal

    def output_lengths(self, samples: Any) -> Any:
        return super().output_lengths(samples) if self.causal else (samples + self.hop // 2) // self.hop

    def call(self, audio: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        lengths, samples = tf.cast(lengths, tf.int32), tf.shape(audio)[1]
        covered = tf.maximum(self.output_lengths(samples), 1) * self.hop
        audio = tf.pad(zero_padding(audio, lengths), [[0, 0], [0, tf.maximum(covered - samples, 0)]])
        if self.causal:
            return self._features(tf.pad(audio, [[0, 0], [_OVERLAP, 0]]), lengths)
        places, ends = tf.range(-_OVERLAP // 2, covered + _OVERLAP // 2), tf.expand_dims(lengths, 1)
        places = tf.maximum(places, -1 - places)
        places = tf.maximum(tf.minimum(places, 2 * ends - 1 - places), 0)
        starts = tf.expand_dims(tf.range(tf.shape(audio)[0]) * tf.shape(audio)[1], 1)
        return self._features(tf.gather(tf.reshape(audio, [-1]), starts + places), lengths)

    def _features(self, padded: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        frames = self.output_lengths(lengths)
        return zero_padding(kaldi_log_mel(padded, self.feature_dim, _HIGHEST_HERTZ), frames), frames

    def streaming_obstacle(self) -> str | None:
        return None if self.causal else "its front end's windows look ahead"

    def initial_state(self, batch: tf.Tensor | int) -> State:
        return {"samples": tf.zeros([batch, _OVERLAP])}

    def step(self, audio: tf.Tensor, lengths: tf.Tensor, state: State) -> tuple[tf.Tensor, tf.Tensor, State]:
        joined = tf.concat([state["samples"], zero_padding(audio, lengths)], 1)
        return *self._features(joined, lengths), {"samples": joined[:, -_OVERLAP:]}
