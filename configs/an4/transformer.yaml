# A Transformer encoder and decoder. CTC helps the encoder learn; decoding uses the decoder alone.
base: conformer_ctc.yaml
model:
  encoder: {type: transformer, dim: 96, layers: 3, subsampling: 8, subsampling_kind: conv1d}
  attention: {type: transformer, dim: 96, layers: 1, label_noise: 0.15, monotonic_prior: 2.0, loss_weight: 0.5}
train: {eval_every: 1000}
