"""Searches, written against the heads' step methods."""

from asrkit.decoding._greedy import greedy_search
from asrkit.decoding._labels import Decoded, Labels, unpack

__all__ = ["Decoded", "Labels", "greedy_search", "unpack"]
