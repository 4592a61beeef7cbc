# Listen-Attend-Spell at Lingvo's size: two 3×3 convolutions, 4 bidirectional LSTMs of 1024, a 2 × 1024 decoder.
base: conformer_transducer_small.yaml
model:
  encoder: {type: rnn, cell: lstm, layers: 4, units: 1024, bidirectional: true, subsampling_channels: 32}
  transducer: null
  attention: {type: las, layers: 2, units: 1024, attention: additive}
  ctc: {loss_weight: 0.3}
optimizer: {lr: 2.5e-4}
