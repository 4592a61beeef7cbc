# Conformer-M with a CTC head, and intermediate CTC halfway up.
base: conformer_transducer_small.yaml
tokenizer: {vocab_size: 256}
model:
  encoder: {dim: 256}
  transducer: null
  ctc: {intermediate_layers: [7]}
optimizer: {lr: 8e-4}
