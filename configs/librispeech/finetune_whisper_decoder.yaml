# whisper-tiny's decoder on Mini LibriSpeech, for one epoch: on an hour of speech, a second one overfits.
# With a GPU, also try init_from=openai/whisper-small and data.train=librispeech:train-clean-100.
init_from: openai/whisper-tiny
finetune:
  language: en
  keep_style: true  # LibriSpeech is in capitals, with no punctuation.
  freeze: [encoder]
data:
  train: librispeech:train-clean-5
  dev: {path: "librispeech:dev-clean", speakers: 5, hours: 0.06}  # The other speakers stay unseen.
  buckets: 2
augment: {speeds: [1.0], frequency_masks: 0, time_masks: 0}
model: {dropout: 0.0}
# Adam moves every weight at one pace, and on so little speech most of that is noise. SGD moves those that err.
optimizer: {name: sgd, lr: 0.04, warmup_steps: 3, clip_norm: 1.0}
train: {max_steps: 50, batch_seconds: 100, average_steps: 0, log_every: 5, eval_every: 50, checkpoint_every: 25}
