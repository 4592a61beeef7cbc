# A Transformer at Tensor2Tensor's size: 6 + 4 layers, width 384, feed-forward 1536.
base: conformer_transducer_small.yaml
model:
  encoder: {type: transformer, dim: 384, layers: 6, heads: 4, feed_forward_dim: 1536, subsampling_channels: 128}
  transducer: null
  attention: {type: transformer, dim: 384, layers: 4, heads: 4, feed_forward_dim: 1536}
  ctc: {loss_weight: 0.3}
