# wav2vec 2.0 with its CTC head on Mini LibriSpeech. This model has already learned from all of LibriSpeech,
# so expect no gain here: put your own corpora under `data`, and drop train.max_steps.
init_from: facebook/wav2vec2-base-960h
data:
  train: librispeech:train-clean-5
  dev: {path: "librispeech:dev-clean", speakers: 5, hours: 0.06}
  buckets: 2
optimizer: {lr: 1e-5}
train: {max_steps: 30}
