# A small Conformer with a CTC head, from scratch on the 38 minutes of AN4. The other recipes build on it.
data:
  train: $ASRKIT_CORPORA/an4/train.jsonl
  dev: $ASRKIT_CORPORA/an4/dev.jsonl
  buckets: 4
model:
  frontend: {mels: 40, normalization: utterance}
  encoder: {dim: 96, layers: 3, kernel_size: 7, subsampling: 8, subsampling_kind: conv1d}
  ctc: {}
optimizer: {warmup_steps: 100}
train: {max_steps: 3000}
