data:
  dev: dev
  train: train
devices: cpu
finetune:
  keep_style: true
  language: en
  lora:
    rank: 2
  short_context: true
init_from: published
optimizer:
  epsilon: 0.0001
  lr: 0.01
  name: muon
  warmup_steps: 3
train:
  average_steps: 3
  batch_seconds: 1.2
  checkpoint_every: 2
  eval_every: 2
  log_every: 1
  max_steps: 5
  xla: false
