"""A model or an export in, transcripts out."""

from asrkit.inference._evaluation import Evaluation, evaluate
from asrkit.inference._loading import load
from asrkit.inference._recognizer import Recognizer
from asrkit.inference._search import Search
from asrkit.inference._stream import Stream
from asrkit.inference._transcript import Alternative, Segment, Transcript, Word

__all__ = [
    "Alternative",
    "Evaluation",
    "Recognizer",
    "Search",
    "Segment",
    "Stream",
    "Transcript",
    "Word",
    "evaluate",
    "load",
]
