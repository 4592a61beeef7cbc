# A small Conformer transducer. On so little speech, CTC has to lead, and the predictor joins late.
base: conformer_ctc.yaml
model:
  transducer:
    monotonic: true
    predictor: stateless
    predictor_dim: 96
    context_size: 2
    joint_dim: 96
    predictor_delay_steps: 300
    predictor_fade_steps: 100
    predictor_drop_share: 0.2
    loss_weight: 0.5
