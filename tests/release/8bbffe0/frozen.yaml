data:
  train: train
finetune:
  freeze:
  - frontend
  lora:
    rank: 2
init_from: published
train:
  batch_seconds: 1.2
