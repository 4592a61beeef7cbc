# FastConformer (Rekesh et al. 2023) with a TDT head (Xu et al. 2023), of Conformer-S's size.
base: conformer_transducer_small.yaml
model:
  frontend: {type: parakeet}
  encoder: {type: fastconformer, dim: 144, layers: 16, heads: 4}
  transducer: {type: tdt, predictor_dim: 320, joint_dim: 320, activation: relu}
