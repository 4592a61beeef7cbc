# Listen-Attend-Spell. CTC helps the listener learn; decoding uses the speller alone.
base: conformer_ctc.yaml
model:
  encoder: {type: rnn, layers: 2, units: 96, bidirectional: true, subsampling: 8, subsampling_kind: conv1d}
  attention:
    type: las
    layers: 1
    units: 96
    embedding_dim: 32
    attention_dim: 48
    label_noise: 0.15
    monotonic_prior: 2.0
    loss_weight: 0.5
train: {eval_every: 1000}
