# Conformer-L transducer, 118.8M parameters.
base: conformer_transducer_small.yaml
model:
  encoder: {dim: 512, layers: 17, heads: 8}
  transducer: {predictor_dim: 640, joint_dim: 640}
optimizer: {lr: 5e-4, warmup_steps: 10000}
