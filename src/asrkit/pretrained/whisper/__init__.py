"""Whisper (Radford et al. 2022)."""

from asrkit.pretrained.whisper._decoder import WhisperDecoder
from asrkit.pretrained.whisper._encoder import WhisperEncoder
from asrkit.pretrained.whisper._family import Whisper
from asrkit.pretrained.whisper._frontend import WhisperFrontend
from asrkit.pretrained.whisper._languages import language_code

__all__: list[str] = []
