# Zipformer-S with CR-CTC. It has not been trained here. Its batch, rate and epochs are those of icefall, whose
# own run has 2.57% WER on test-clean and 5.95% on test-other, greedily.
base: zipformer_medium.yaml
model:
  encoder: {size: small}
optimizer: {lr: 0.04}
train: {batch_seconds: 1700, average_steps: 60000}
