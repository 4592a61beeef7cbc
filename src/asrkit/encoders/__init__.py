"""Encoders: `(features [B, T, F], lengths)` to `(encoded [B, T', D], lengths)`."""

from asrkit.encoders._conformer import ConformerEncoder
from asrkit.encoders._recurrent import DeepSpeechEncoder, RNNEncoder
from asrkit.encoders._transformer import TransformerEncoder
from asrkit.encoders._wav2vec2 import Wav2Vec2Encoder
from asrkit.encoders._whisper import WhisperEncoder

__all__ = [
    "ConformerEncoder",
    "DeepSpeechEncoder",
    "RNNEncoder",
    "TransformerEncoder",
    "Wav2Vec2Encoder",
    "WhisperEncoder",
]
