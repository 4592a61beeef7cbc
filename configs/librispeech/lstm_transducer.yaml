# A one-directional LSTM transducer with projections and time reduction. It streams.
base: conformer_transducer_small.yaml
model:
  encoder:
    type: rnn
    cell: lstm
    layers: 8
    units: 1024
    projection: 640
    subsampling: 2
    subsampling_kind: conv1d
    time_reduction: [1, 2]
  transducer: {predictor_layers: 2, predictor_dim: 1024, embedding_dim: 256, joint_dim: 640}
  ctc: {loss_weight: 0.3}
optimizer: {lr: 5e-4}
