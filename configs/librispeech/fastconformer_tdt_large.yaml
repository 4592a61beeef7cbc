# FastConformer-TDT of Conformer-L's size. Parakeet 0.6B is twice as wide, with 24 layers.
base: fastconformer_tdt_small.yaml
model:
  encoder: {dim: 512, layers: 17, heads: 8}
  transducer: {predictor_dim: 640, joint_dim: 640}
optimizer: {lr: 5e-4, warmup_steps: 10000}
