# whisper-tiny on AN4's spelled names and numbers. It takes minutes on a CPU.
init_from: openai/whisper-tiny
finetune:
  language: en
  short_context: true  # Utterances last 3 s, so 30 s of context would be nine tenths padding.
  freeze: [attention/embedding]  # Half of the weights, and AN4 uses about a hundred of its rows.
data:
  train: $ASRKIT_CORPORA/an4/train.jsonl
  dev: $ASRKIT_CORPORA/an4/dev.jsonl
  buckets: 3
tokenizer: {case: lower}  # Whisper would spell capitals out in many small pieces.
augment: {frequency_masks: 1, frequency_share: 0.15, time_masks: 2, time_share: 0.03}
model: {dropout: 0.0}
optimizer: {lr: 1e-4, clip_norm: 1.0}
train: {max_steps: 300, batch_seconds: 24, average_steps: 0, log_every: 50, eval_every: 150, checkpoint_every: 150}
