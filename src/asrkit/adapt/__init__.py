"""Adapting a trained model: freezing, LoRA, a new vocabulary, interpolation, distillation and guards."""

from asrkit.adapt._distillation import Distillation
from asrkit.adapt._guards import broken_guards
from asrkit.adapt._interpolation import Interpolation
from asrkit.adapt._names import describe, is_matched
from asrkit.adapt._parameters import Parameters
from asrkit.adapt._transfer import transfer

__all__: list[str] = []
