"""Encoders: `(features [B, T, F], lengths)` to `(encoded [B, T', D], lengths)`."""

from asrkit.encoders._base import Encoder, Sequences
from asrkit.encoders._conformer import ConformerEncoder
from asrkit.encoders._custom import CustomEncoder
from asrkit.encoders._fastconformer import FastConformerEncoder
from asrkit.encoders._recurrent import DeepSpeechEncoder, RNNEncoder
from asrkit.encoders._transformer import TransformerEncoder
from asrkit.encoders._zipformer import ZipformerEncoder

__all__ = [
    "ConformerEncoder",
    "DeepSpeechEncoder",
    "Encoder",
    "FastConformerEncoder",
    "RNNEncoder",
    "TransformerEncoder",
    "ZipformerEncoder",
]
