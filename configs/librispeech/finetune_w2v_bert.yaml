# w2v-BERT 2.0, which has seen no transcript, learns to write English from a little of LibriSpeech. The plan
# chooses its depth, what learns and the rates, for a CPU or for GPUs. For ten minutes or an hour of speech:
#   data.train="{path: librispeech:train-clean-5, hours: 0.167}"
# The run ends with an n-gram model of the transcripts. language_model.text=FILE gives it more to learn from.
init_from: facebook/w2v-bert-2.0
data:
  train: librispeech:train-clean-5
  dev: {path: "librispeech:dev-clean", speakers: 5, hours: 0.06}
train: {metric: wer}
finetune: {encoder_layers: 14}  # A top learns English best from here, one block below the default.
