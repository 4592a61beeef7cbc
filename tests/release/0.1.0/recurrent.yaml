data:
  dev: dev
  train: train
devices: cpu
model:
  attention:
    attention_dim: 8
    embedding_dim: 8
    type: las
    units: 8
  encoder:
    layers: 2
    subsampling_kind: conv1d
    type: rnn
    units: 8
  frontend:
    mels: 16
optimizer:
  epsilon: 0.0001
  lr: 0.01
  warmup_steps: 3
tokenizer:
  kind: characters
train:
  average_steps: 3
  batch_seconds: 1.2
  checkpoint_every: 2
  eval_every: 2
  log_every: 1
  max_steps: 5
  xla: false
