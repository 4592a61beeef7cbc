# Conformer-S transducer (Gulati et al. 2020), 10.3M parameters. The other LibriSpeech recipes build on it.
data:
  # All 960 hours: [librispeech:train-clean-100, librispeech:train-clean-360, librispeech:train-other-500]
  train: librispeech:train-clean-100
  dev: librispeech:dev-clean
tokenizer: {vocab_size: 1024}
model:
  encoder: {dim: 144, layers: 16, heads: 4}
  transducer: {predictor_dim: 320, joint_dim: 320}
optimizer: {name: adamw, lr: 1e-3, warmup_steps: 5000}
