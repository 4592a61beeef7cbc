data:
  dev: dev
  train: train
devices: cpu
model:
  ctc: {}
  encoder:
    dim: 8
    heads: 2
    kernel_size: 3
    layers: 1
  frontend:
    mels: 16
  transducer:
    band_width: 3
    joint_dim: 8
    predictor_dim: 8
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
