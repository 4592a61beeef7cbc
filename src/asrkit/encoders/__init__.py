"""Encoders: `(features [B, T, F], lengths)` to `(encoded [B, T', D], lengths)`."""

from asrkit._moved import moved_layers
from asrkit.encoders._base import Encoder, Sequences
from asrkit.encoders._conformer import ConformerEncoder
from asrkit.encoders._custom import CustomEncoder
from asrkit.encoders._fastconformer import FastConformerEncoder
from asrkit.encoders._recurrent import DeepSpeechEncoder, RNNEncoder
from asrkit.encoders._transformer import TransformerEncoder

__all__ = [
    "ConformerEncoder",
    "DeepSpeechEncoder",
    "Encoder",
    "FastConformerEncoder",
    "RNNEncoder",
    "TransformerEncoder",
    "Wav2Vec2Encoder",
    "WhisperEncoder",
]

__getattr__ = moved_layers(
    __name__, Wav2Vec2Encoder="asrkit.pretrained.wav2vec2", WhisperEncoder="asrkit.pretrained.whisper"
)
