# whisper-tiny on Mini LibriSpeech, in 33 minutes of one CPU core. With a GPU, also try
# init_from=openai/whisper-small, data.train=librispeech:train-clean-100 and a higher train.max_steps.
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
# With the usual epsilon, every weight moves at one pace, and on an hour of speech most of that is noise.
# With this one, a weight moves by how much its gradient says.
optimizer: {lr: 3e-4, epsilon: 1e-2, clip_norm: 1.0}
train: {max_steps: 120, batch_seconds: 80, average_steps: 0, log_every: 10, eval_every: 30, checkpoint_every: 30}
