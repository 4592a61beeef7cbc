"""Encoders: `(features [B, T, F], lengths)` to `(encoded [B, T', D], lengths)`."""

from asrkit.encoders._conformer import ConformerEncoder
from asrkit.encoders._recurrent import DeepSpeechEncoder, RNNEncoder
from asrkit.encoders._transformer import TransformerEncoder

__all__ = ["ConformerEncoder", "DeepSpeechEncoder", "RNNEncoder", "TransformerEncoder"]
