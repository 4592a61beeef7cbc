"""Fine-tune Whisper as transformers' guides do: one utterance to a 30 s window, eight to an update.

python transformers_finetuning.py MODEL FOLDER MINUTES

FOLDER holds train.npz and dev.npz. The rate is constant after its warm-up, so the run can end at any time.
Each evaluation prints a JSON list of dev's transcripts.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

RATE, BATCH, LEARNING_RATE, WARMUP_STEPS, EVALUATIONS = 16000, 8, 6e-5, 5, 3


def read(file: Path) -> tuple[list[np.ndarray], list[str]]:
    saved = np.load(file)
    return [saved[f"arr_{index}"] for index in range(len(saved["texts"]))], saved["texts"].tolist()


def main(name: str, folder: Path, minutes: float) -> None:
    started = time.monotonic()
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    processor = transformers.WhisperProcessor.from_pretrained(name, language="en", task="transcribe")
    (audio, texts), (dev, _) = read(folder / "train.npz"), read(folder / "dev.npz")
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
    schedule = transformers.get_constant_schedule_with_warmup(optimizer, WARMUP_STEPS)
    random = np.random.default_rng(0)
    order = (row for _ in range(100) for row in random.permutation(len(audio)))

    def features(waveforms: list[np.ndarray]) -> torch.Tensor:
        return processor(waveforms, sampling_rate=RATE, return_tensors="pt").input_features

    def update(rows: list[int]) -> None:
        tokens = processor.tokenizer([f" {texts[row]}" for row in rows], padding=True, return_tensors="pt")
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
        model(features([audio[row] for row in rows]), labels=labels, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()

    @torch.inference_mode()
    def evaluate() -> None:
        found = []
        for start in range(0, len(dev), BATCH):
            ids = model.generate(features(dev[start : start + BATCH]), language="en", max_new_tokens=100)
            found += processor.batch_decode(ids, skip_special_tokens=True)
        print(json.dumps(found), flush=True)

    for part in range(1, EVALUATIONS + 1):
        model.train()
        while time.monotonic() - started < 60 * minutes * part / EVALUATIONS:
            update([next(order) for _ in range(BATCH)])
        model.eval()
        evaluate()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
