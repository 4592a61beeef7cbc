"""A model is a front end, an encoder, and one or more heads."""

from asrkit.models._attention import AttentionDecoder
from asrkit.models._ctc import CTCHead
from asrkit.models._head import Encoding, Exclusion, Head, Losses, clean_labels
from asrkit.models._las import LASDecoder
from asrkit.models._migration import with_defaults
from asrkit.models._model import SpeechModel
from asrkit.models._objective import Objective
from asrkit.models._parts import CUSTOM, PARTS, Spec, build_part, head_names, part_class
from asrkit.models._spec import as_trained, build_model, describe_model
from asrkit.models._tdt import TDTHead
from asrkit.models._terms import label_counts
from asrkit.models._transducer import TransducerHead
from asrkit.models._transformer import TransformerDecoder
from asrkit.models._trial import trial_batch

__all__ = [
    "CTCHead",
    "Encoding",
    "Head",
    "LASDecoder",
    "SpeechModel",
    "TDTHead",
    "TransducerHead",
    "TransformerDecoder",
]
