# A one-directional LSTM transducer, which streams.
base: conformer_transducer.yaml
model:
  frontend: {normalization: global}
  encoder: {type: rnn, cell: lstm, layers: 2, units: 128, subsampling: 8, subsampling_kind: conv1d}
  transducer: {predictor: lstm, predictor_dim: 64, pruned_warmup_steps: 300}
optimizer: {lr: 6e-3}
train: {max_steps: 2000}
