data:
  dev_share: 0.25
  train:
  - train
  - more
model:
  encoder:
    dim: 8
    heads: 2
    layers: 2
    subsampling: 4
    type: fastconformer
  frontend:
    mels: 16
  transducer:
    band_width: 3
    joint_dim: 8
    predictor_dim: 8
    type: tdt
optimizer:
  decay_share: 0.5
  name: muon
  schedule: wsd
tokenizer:
  case: lower
  kind: characters
  language: tr
train:
  batch_seconds: 1.2
  precision: auto
