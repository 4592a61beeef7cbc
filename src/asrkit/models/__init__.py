"""A model is a front end, an encoder, and one or more heads."""

from asrkit._moved import moved_layers
from asrkit.models._attention import AttentionDecoder
from asrkit.models._ctc import CTCHead
from asrkit.models._head import Exclusion, Head
from asrkit.models._las import LASDecoder
from asrkit.models._model import HEADS, SpeechModel, target_count
from asrkit.models._transducer import TransducerHead
from asrkit.models._transformer import TransformerDecoder

__all__ = ["CTCHead", "LASDecoder", "SpeechModel", "TransducerHead", "TransformerDecoder", "WhisperDecoder"]

__getattr__ = moved_layers(__name__, WhisperDecoder="asrkit.pretrained.whisper")
