"""NVIDIA's Parakeet: a FastConformer with a CTC, RNN-T or TDT head."""

from asrkit.pretrained.parakeet._family import Parakeet
from asrkit.pretrained.parakeet._frontend import ParakeetFrontend

__all__: list[str] = []
