# A small Conformer transducer on synthetic spoken words. It needs no download.
data:
  train: quickstart:train
  dev: quickstart:dev
  buckets: 2 # Each bucket is compiled once, which in so short a run costs more than padding does.
augment: {frequency_share: 0.15, time_masks: 2, time_share: 0.04}
model:
  dropout: 0.0
  frontend: {mels: 40}
  encoder: {dim: 64, layers: 2, kernel_size: 15, subsampling: 8, subsampling_kind: conv1d}
  transducer: {predictor: stateless, predictor_dim: 64, joint_dim: 64, pruned_warmup_steps: 100}
  ctc: {loss_weight: 0.5}
train: {max_steps: 600, eval_every: 200, checkpoint_every: 200}
