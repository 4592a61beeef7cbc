"""Searches, written against the heads' step methods."""

from asrkit.decoding._alignment import align_ctc
from asrkit.decoding._ctc_prefix import CTCPrefixScorer
from asrkit.decoding._labels import Decoded, Labels, pack, unpack
from asrkit.decoding._searches import SEARCHES, CTCSearches, Searches, greedy_search, searches_for
from asrkit.decoding._streaming import stream_state, stream_step, streaming_obstacle

__all__ = ["Decoded", "Labels", "greedy_search", "pack", "unpack"]
