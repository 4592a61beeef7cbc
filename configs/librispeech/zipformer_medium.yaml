# Zipformer-M with CR-CTC, for all of LibriSpeech on GPUs. It has not been trained here. Its batch, rate and
# epochs are those of icefall, whose own run has 2.12% WER on test-clean and 4.62% on test-other, greedily.
data:
  train: [librispeech:train-clean-100, librispeech:train-clean-360, librispeech:train-other-500]
  dev: [librispeech:dev-clean, librispeech:dev-other]
  max_seconds: 20
tokenizer: {kind: unigram, vocab_size: 500}
# icefall also mixes in MUSAN, half of the time: augment.noise={folder: MUSAN, snr_db: [10, 20]}
augment: {time_warp: 80, time_masks: 25, time_share: 0.015, frequency_share: 0.34}
model:
  encoder: {type: zipformer, size: medium}
  ctc: {consistency_weight: 0.2}
# icefall's epoch holds every utterance at three speeds. So its 50 are 150 here, and its lr_epochs of 3.5 is 10.5.
optimizer: {name: scaled_adam, schedule: eden, lr: 0.045, lr_batches: 7500, lr_epochs: 10.5, warmup_steps: 500}
train:
  batch_seconds: 2800
  max_epochs: 150
  average_steps: 40000
