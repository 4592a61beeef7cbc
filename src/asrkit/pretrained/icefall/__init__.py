"""Zipformers that icefall has trained."""

from asrkit.pretrained.icefall._family import Icefall
from asrkit.pretrained.icefall._frontend import IcefallFrontend

__all__: list[str] = []
