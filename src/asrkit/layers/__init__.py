"""Keras layers over `(x, lengths)`, batch first. In training they take a `seed`, or draw a fresh one."""

from asrkit.layers._conformer import ConformerBlock
from asrkit.layers._frontend import LogMel
from asrkit.layers._rnn import RNN, RNNStack
from asrkit.layers._spec_augment import SpecAugment
from asrkit.layers._subsampling import Subsampling
from asrkit.layers._transformer import TransformerBlock
from asrkit.layers._wav2vec2 import Wav2Vec2Frontend
from asrkit.layers._whisper import WhisperFrontend

__all__ = [
    "RNN",
    "ConformerBlock",
    "LogMel",
    "RNNStack",
    "SpecAugment",
    "Subsampling",
    "TransformerBlock",
    "Wav2Vec2Frontend",
    "WhisperFrontend",
]
