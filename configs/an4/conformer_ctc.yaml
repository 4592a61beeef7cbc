# A small Conformer with a CTC head, from scratch on the 38 minutes of AN4. The other recipes build on it.
data:
  train: $ASRKIT_CORPORA/an4/train.jsonl
  dev: $ASRKIT_CORPORA/an4/dev.jsonl
  buckets: 4
tokenizer: {vocab_size: 256}
augment: {frequency_masks: 2, frequency_share: 0.2, time_masks: 3, time_share: 0.05}
model:
  frontend: {mels: 40, normalization: utterance}
  encoder: {dim: 96, layers: 3, kernel_size: 7, subsampling: 8, subsampling_kind: conv1d}
  ctc: {}
optimizer: {name: muon, lr: 6e-3, warmup_steps: 100, weight_decay: 0.1}
train: {max_steps: 3000, batch_seconds: 30, log_every: 100, eval_every: 500, checkpoint_every: 500}
