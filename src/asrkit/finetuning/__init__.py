"""Fine-tuning with no config: `finetune` states one, trains it, and reports the gain."""

from asrkit.finetuning._finetune import Gain, finetune
from asrkit.training import LanguageModelGain

__all__ = ["Gain", "LanguageModelGain", "finetune"]
