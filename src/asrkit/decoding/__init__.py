"""Searches, written against the heads' step methods."""

from asrkit.decoding._alignment import TransducerAligner, align_ctc
from asrkit.decoding._attention_beam import AttentionBeamSearch
from asrkit.decoding._ctc_beam import ctc_beam_search
from asrkit.decoding._ctc_prefix import CTCPrefixScorer
from asrkit.decoding._greedy import greedy_search
from asrkit.decoding._labels import Decoded, Labels, unpack
from asrkit.decoding._streaming import stream_state, stream_step, streaming_obstacle
from asrkit.decoding._transducer_beam import TransducerBeamSearch

__all__ = ["Decoded", "Labels", "greedy_search", "unpack"]
