# A 0.8M-parameter Conformer with a CTC head, from scratch on the 38 minutes of AN4.
data:
  train: $ASRKIT_CORPORA/an4/train.jsonl
  dev: $ASRKIT_CORPORA/an4/dev.jsonl
  buckets: 3
tokenizer: {vocab_size: 256}
augment: {frequency_masks: 2, frequency_share: 0.2, time_masks: 3, time_share: 0.05}
model:
  frontend: {mels: 40, normalization: utterance}
  encoder: {dim: 96, layers: 3, kernel_size: 15, subsampling_kind: conv1d}
  ctc: {}
optimizer: {lr: 3e-3, weight_decay: 0.1}
train: {max_steps: 2000, batch_seconds: 30, log_every: 250, eval_every: 500, checkpoint_every: 500}
