# Zipformer-L with a pruned transducer and CR-CTC. It has not been trained here. Its batch, rate and epochs are
# those of icefall, whose own run has 1.88% WER on test-clean and 3.95% on test-other, with a beam.
base: zipformer_medium.yaml
model:
  encoder: {size: large}
  transducer: {predictor: stateless, predictor_dim: 512, joint_dim: 512, label_only_scale: 0.25, dropout: 0}
  ctc: {loss_weight: 0.1}
