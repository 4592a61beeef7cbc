# A small Zipformer with CR-CTC, trained by ScaledAdam.
base: conformer_ctc.yaml
data: {buckets: 2}
model:
  encoder:
    type: zipformer
    downsampling: [2, 4]
    layers: [1, 2]
    dims: 64
    feed_forward_dims: 160
    heads: 2
    kernel_sizes: [15, 7]
    query_dim: 16
    position_dim: 24
    embedding_channels: [4, 16, 16]
  ctc: {consistency_weight: 0.2}
optimizer: {name: scaled_adam, lr_epochs: 10}
train: {max_steps: 3000}
