# whisper-tiny on AN4's spelled names and numbers. It takes minutes on a CPU.
init_from: openai/whisper-tiny
finetune:
  language: en
  short_context: true  # Utterances last 3 s, so 30 s of context would be nine tenths padding.
  interpolation: 0  # The model need do nothing but AN4 afterwards.
data:
  train: $ASRKIT_CORPORA/an4/train.jsonl
  dev: $ASRKIT_CORPORA/an4/dev.jsonl
  buckets: 3
tokenizer: {case: lower}  # These are spelled letters, not sentences.
optimizer: {lr: 1e-4, schedule: cosine}
train: {max_steps: 300, batch_seconds: 24, eval_every: 150}
