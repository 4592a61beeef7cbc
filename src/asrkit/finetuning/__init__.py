"""Fine-tuning with no config: `finetune` states one, trains it, and reports the gain."""

from asrkit.finetuning._finetune import Gain, finetune

__all__ = ["Gain", "finetune"]
