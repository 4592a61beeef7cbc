# A small FastConformer with a TDT head. On so little speech, CTC has to lead, and the predictor joins late.
base: conformer_ctc.yaml
data: {buckets: auto}
model:
  frontend: {type: parakeet, mels: 40}
  encoder: {type: fastconformer, dim: 96, layers: 3, kernel_size: 9, subsampling_channels: 32}
  transducer:
    type: tdt
    durations: [1, 2, 3, 4]  # With no 0, a label uses up its frame, and need not be told from its repeat.
    loss: exact
    predictor: stateless
    predictor_dim: 96
    context_size: 2
    joint_dim: 96
    predictor_delay_steps: 300
    predictor_fade_steps: 100
    predictor_drop_share: 0.2
    loss_weight: 0.5
train: {max_steps: 5500}
