"""A model is a front end, an encoder, and one or more heads."""

from asrkit.models._ctc import CTCHead
from asrkit.models._las import LASDecoder
from asrkit.models._model import SpeechModel
from asrkit.models._transducer import TransducerHead
from asrkit.models._transformer import TransformerDecoder
from asrkit.models._whisper import WhisperDecoder

__all__ = ["CTCHead", "LASDecoder", "SpeechModel", "TransducerHead", "TransformerDecoder", "WhisperDecoder"]
