# A small Conformer transducer, from scratch on the 38 minutes of AN4.
base: conformer_ctc.yaml
model:
  transducer:
    predictor: stateless
    predictor_dim: 96
    context_size: 1
    joint_dim: 128
    pruned_warmup_steps: 500
    predictor_delay_steps: 500
    predictor_fade_steps: 200
    loss_weight: 0.5
