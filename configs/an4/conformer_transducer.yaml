# A small Conformer transducer. On so little speech, CTC has to lead, and the predictor joins late.
base: conformer_ctc.yaml
model:
  transducer:
    predictor: stateless
    predictor_dim: 96
    context_size: 1
    joint_dim: 96
    pruned_warmup_steps: 300
    predictor_delay_steps: 300
    predictor_fade_steps: 100
    label_noise: 0.1
    loss_weight: 0.5
