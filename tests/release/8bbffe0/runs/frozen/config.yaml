run_dir: /tmp/asrkit-fixtures/runs/frozen
seed: 0
devices: cpu
asserts: basic
init_from: /tmp/asrkit-fixtures/published
trust_code: false
data:
  train:
  - path: /tmp/asrkit-fixtures/train
    weight: null
    hours: null
    speakers: null
    columns: null
    encoding: null
  dev: []
  dev_share: null
  cache_dir: null
  min_seconds: 0.0
  max_seconds: 30.0
  max_target_length: 512
  max_skipped_share: 0.1
  buckets: auto
  join_seconds: null
augment:
  speeds: [0.9, 1.0, 1.1]
  frequency_masks: 2
  frequency_share: 0.3
  time_masks: 10
  time_share: 0.05
  noise: null
  reverb: null
tokenizer:
  kind: null
  vocab_size: null
  case: keep
  language: null
  punctuation: keep
  replace: {}
  add: []
  add_missing: false
model:
  dropout: 0.1
  frontend: null
  encoder: null
  transducer: null
  attention: null
  ctc: null
  heads: {}
objective: null
optimizer:
  name: adamw
  options: {}
  lr: 0.001
  schedule: cosine
  schedule_options: {}
  decay_share: 0.2
  warmup_steps: null
  weight_decay: null
  betas: [0.9, 0.98]
  epsilon: 0.0001
  momentum: 0.0
  clip_norm: 5.0
train:
  max_steps: 5
  max_epochs: null
  batch_seconds: 1.2
  accumulation_steps: auto
  precision: float32
  tf32: true
  xla: false
  recompute: false
  log_every: 1
  eval_every: 2
  checkpoint_every: 2
  keep_checkpoints: 3
  metric: wer
  patience: null
  average_steps: 200
  max_bad_updates: 5
  stall_warning_seconds: 600.0
  stall_limit_seconds: 3600.0
  max_memory_share: 0.95
  profile: null
finetune:
  freeze: [frontend]
  freeze_steps: null
  cache_frozen: false
  lr_multipliers: {}
  lora:
    rank: 2
    alpha: 16.0
    targets: ['*attention/*/kernel']
  keep_style: false
  sentence_style: false
  interpolation: [0.0]
  interpolation_multipliers: {}
  distillation_weight: 0.0
  timestamp_share: 0.0
  short_context: null
  language: null
  task: null
cluster:
  workers: null
  index: null
  timeout_seconds: 120.0
callbacks: []
