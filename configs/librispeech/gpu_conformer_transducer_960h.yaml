# A Conformer transducer for all of LibriSpeech on 1 to 8 GPUs. It has not been trained here. Its sizes, batch,
# rate and length follow ESPnet's train_conformer-rnn_transducer; see docs/gpu.md.
base: gpu_conformer_transducer_100h.yaml
data:
  train: [librispeech:train-clean-100, librispeech:train-clean-360, librispeech:train-other-500]
tokenizer: {vocab_size: 1024}
model:
  encoder: {dim: 512, layers: 12, heads: 8}
  transducer: {predictor_dim: 512, joint_dim: 640}
optimizer: {lr: 1.5e-3, warmup_steps: 25000}
train:
  batch_seconds: 1200
  max_epochs: 75  # ESPnet's 25, each of which holds every utterance at three speeds.
  average_steps: 40000
  eval_every: 5000
