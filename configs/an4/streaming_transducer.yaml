# A causal Conformer transducer that streams in chunks of 320 ms, and also takes whole utterances.
base: conformer_transducer.yaml
model:
  frontend: {normalization: global}
  encoder: {causal: true, chunk_sizes: [4, 4, 2, 0], left_context: 16}
