run_dir: /tmp/asrkit-fixtures/runs/tdt
seed: 0
devices: cpu
asserts: basic
init_from: null
trust_code: false
data:
  train:
  - path: /tmp/asrkit-fixtures/train
    weight: null
    hours: null
    speakers: null
    columns: null
    encoding: null
  - path: /tmp/asrkit-fixtures/more
    weight: null
    hours: null
    speakers: null
    columns: null
    encoding: null
  dev: []
  dev_share: 0.25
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
  kind: characters
  vocab_size: null
  case: lower
  language: tr
  punctuation: keep
  replace: {}
  add: []
  add_missing: false
model:
  dropout: 0.1
  frontend:
    sample_rate: 16000
    mels: 16
    type: log_mel
    normalization: global
  encoder:
    dropout: null
    dim: 8
    heads: 2
    feed_forward_dim: null
    type: fastconformer
    layers: 2
    kernel_size: 9
    subsampling: 4
    subsampling_channels: null
    attention_context: null
  transducer:
    dropout: null
    loss_weight: 1.0
    predictor: lstm
    predictor_dim: 8
    predictor_layers: 1
    embedding_dim: null
    context_size: 2
    joint_dim: 8
    activation: tanh
    loss: pruned
    band_width: 3
    simple_weight: 0.5
    pruned_warmup_steps: 2000
    predictor_delay_steps: 0
    predictor_fade_steps: 0
    predictor_drop_share: 0.0
    label_noise: 0.0
    type: tdt
    durations: [0, 1, 2, 3, 4]
    sigma: 0.02
  attention: null
  ctc: null
  heads: {}
objective: null
optimizer:
  name: muon
  options: {}
  lr: 0.001
  schedule: wsd
  schedule_options: {}
  decay_share: 0.5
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
  precision: auto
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
  freeze: []
  freeze_steps: null
  cache_frozen: false
  lr_multipliers: {}
  lora: null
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
