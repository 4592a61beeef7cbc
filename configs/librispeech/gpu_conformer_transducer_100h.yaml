# A Conformer transducer for train-clean-100 on 1 to 8 GPUs. It has not been trained here. Its sizes, batch,
# rate and length follow ESPnet's train_asr_transducer_conformer_e15_linear1024; see docs/gpu.md.
data:
  train: librispeech:train-clean-100
  dev: [librispeech:dev-clean, librispeech:dev-other]
tokenizer: {vocab_size: 500}
augment: {time_masks: 5}
model:
  encoder: {dim: 256, layers: 15, heads: 4}
  transducer: {predictor_dim: 256, joint_dim: 320}
  ctc: {loss_weight: 0.3}
optimizer: {name: adamw, lr: 2e-3, schedule: inverse_root, warmup_steps: 15000}
train:
  batch_seconds: 1900
  max_epochs: 210  # ESPnet's 70, each of which holds every utterance at three speeds.
  average_steps: 5000
