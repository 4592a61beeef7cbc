# wav2vec 2.0 with its CTC head on Mini LibriSpeech. This model has already learned from all of LibriSpeech,
# so expect no gain here: put your own corpora under `data`, and raise train.max_steps.
init_from: facebook/wav2vec2-base-960h
finetune:
  freeze: [frontend]  # The convolutions over the waveform, as in the paper.
data:
  train: librispeech:train-clean-5
  dev: {path: "librispeech:dev-clean", speakers: 5, hours: 0.06}
  buckets: 2
augment: {frequency_masks: 1, frequency_share: 0.1, time_masks: 4, time_share: 0.02}
model: {dropout: 0.05}
optimizer: {lr: 1e-5, clip_norm: 1.0}
train: {max_steps: 30, batch_seconds: 32, average_steps: 0, log_every: 10, eval_every: 30, checkpoint_every: 30}
