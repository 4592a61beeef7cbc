# whisper-tiny on Mini LibriSpeech, in minutes on a CPU. So brief a run teaches it short context, but does not
# beat the published model on read English; finetune_whisper_decoder.yaml does (see docs/finetuning.md).
# With more time, raise train.max_steps; with a GPU, also try init_from=openai/whisper-small and
# data.train=librispeech:train-clean-100.
init_from: openai/whisper-tiny
finetune:
  language: en
  short_context: true
  freeze: [attention/embedding]  # Half of the weights; most of its rows are for words that the corpus lacks.
data:
  train: librispeech:train-clean-5
  dev: {path: "librispeech:dev-clean", speakers: 5, hours: 0.06}  # The other speakers stay unseen.
  buckets: 3
tokenizer: {case: lower}  # Whisper would spell capitals out in many small pieces.
augment: {frequency_masks: 1, frequency_share: 0.15, time_masks: 2, time_share: 0.02}
model: {dropout: 0.0}
optimizer: {lr: 2e-5, clip_norm: 1.0}
train: {max_steps: 160, batch_seconds: 48, average_steps: 0, log_every: 20, eval_every: 80, checkpoint_every: 80}
