# DeepSpeech's dense and recurrent stack, narrow, with a CTC head.
base: conformer_ctc.yaml
model:
  encoder: {type: deepspeech, units: 128, context: 7, stride: 6, bidirectional: true}
optimizer: {lr: 6e-3}
train: {max_steps: 2000}
