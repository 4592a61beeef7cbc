"""A model or an export in, transcripts out."""

from asrkit.inference._evaluation import Evaluation, evaluate
from asrkit.inference._export_backend import (
    ExportBackend,
    SavedModelBackend,
    labels_of,
    litert_interpreter,
    muted,
    open_export,
)
from asrkit.inference._loading import load
from asrkit.inference._manifest import (
    LITERT,
    SAVEDMODEL,
    Manifest,
    apparent_format,
    has_manifest,
    write_manifest,
)
from asrkit.inference._model_backend import ModelBackend, choose_head
from asrkit.inference._recognizer import Recognizer, known_seconds
from asrkit.inference._search import Search
from asrkit.inference._stream import Stream, frames_in_chunk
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
