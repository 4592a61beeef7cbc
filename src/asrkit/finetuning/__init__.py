"""Fine-tuning with no config: `finetune` chooses the settings, and hands them to the trainer."""

from asrkit.finetuning._finetune import Gain, finetune

__all__ = ["Gain", "finetune"]
