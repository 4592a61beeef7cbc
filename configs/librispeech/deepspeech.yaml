# DeepSpeech: three dense layers of 2048, an LSTM of 2048 and one more dense layer, over characters.
base: conformer_transducer_small.yaml
data: {max_target_length: 600}
tokenizer: {kind: characters, vocab_size: null}
model:
  frontend: {mels: 26}
  encoder: {type: deepspeech, units: 2048, dense_layers: 3, context: 9, stride: 2, cell: lstm}
  transducer: null
  ctc: {}
optimizer: {lr: 2e-4}
