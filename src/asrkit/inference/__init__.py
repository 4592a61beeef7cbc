"""A model or an export in, transcripts out."""

from asrkit.inference._recognizer import Recognizer, Transcript

__all__ = ["Recognizer", "Transcript"]
