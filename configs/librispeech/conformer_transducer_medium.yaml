# Conformer-M transducer, 30.7M parameters.
base: conformer_transducer_small.yaml
model:
  encoder: {dim: 256}
  transducer: {predictor_dim: 640, embedding_dim: 256, joint_dim: 640}
optimizer: {lr: 8e-4}
