# Parakeet CTC 0.6B on speechocean762 (Zhang et al. 2021): English read by children and adults whose first
# language is Mandarin. LoRA on the upper half of the encoder, on a CPU and in a third of an epoch.
init_from: nvidia/parakeet-ctc-0.6b
finetune:
  # The backward pass stops at the first block that learns.
  freeze: [encoder/subsampling, "encoder/block_?", "encoder/block_1[01]"]
  lora:
    rank: 16
    alpha: 32
    targets: ["*/input/kernel", "*/output/kernel", "*/expand/kernel", "*/contract/kernel"]
data:
  train: $ASRKIT_CORPORA/speechocean/train.jsonl
  dev: $ASRKIT_CORPORA/speechocean/dev.jsonl
  max_seconds: 8
  buckets: 3
# No utterance is heard twice, so there is nothing for augmentation or dropout to prevent.
augment: {speeds: [1.0], frequency_masks: 0, time_masks: 0}
model: {dropout: 0.0}
optimizer: {lr: 1e-3}
train:
  max_steps: 150
  batch_seconds: 20
  precision: bfloat16  # On a CPU that has neither AVX-512 BF16 nor AMX, set float32.
  eval_every: 150
  checkpoint_every: 150
  keep_checkpoints: 2
