# A small Zipformer with CR-CTC, trained by ScaledAdam. At this size, one stack at 12.5 Hz is all that pays.
base: conformer_ctc.yaml
model:
  frontend: {mels: 32}
  encoder:
    type: zipformer
    downsampling: [4]
    layers: 2
    dims: 96
    feed_forward_dims: 192
    heads: 4
    kernel_sizes: 7
    query_dim: 16
    position_dim: 24
    embedding_channels: [4, 8, 16]
    warmup_steps: 300
  ctc: {consistency_weight: 0.2}
optimizer: {name: scaled_adam, lr: 0.07, lr_batches: 1200, lr_epochs: 12}
train: {max_steps: 4500, eval_every: 500, average_steps: 500}
