# whisper-tiny's decoder on Mini LibriSpeech, for one epoch: on an hour of speech, a second one overfits.
# With a GPU, also try init_from=openai/whisper-small and data.train=librispeech:train-clean-100.
init_from: openai/whisper-tiny
finetune:
  language: en
  keep_style: true  # LibriSpeech is in capitals, with no punctuation.
  freeze: [encoder]
  interpolation: 0
data:
  train: librispeech:train-clean-5
  dev: {path: "librispeech:dev-clean", speakers: 5, hours: 0.06}  # The other speakers stay unseen.
  buckets: 2
  join_seconds: null
augment: {speeds: [1.0], frequency_masks: 0, time_masks: 0}
# Adam moves every weight at one pace, and on so little speech most of that is noise. SGD moves those that err.
optimizer: {name: sgd, lr: 0.04, warmup_steps: 3, schedule: cosine}
train: {max_steps: 50, batch_seconds: 100}
