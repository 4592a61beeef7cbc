"""Runs where transformers is installed: `python transformers_oracle.py FOLDER...`.

Each folder's model is saved over it in shards, and its logits for the folder's case.npz go to logits.npy.
"""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers


def main(folder):
    case = np.load(folder / "case.npz")
    whisper = "tokens" in case
    kind = transformers.WhisperForConditionalGeneration if whisper else transformers.Wav2Vec2ForCTC
    model, report = kind.from_pretrained(folder, output_loading_info=True)
    assert not report["missing_keys"], report
    (folder / "model.safetensors").unlink()
    model.to(getattr(torch, str(case["dtype"]))).save_pretrained(folder, max_shard_size="10KB")
    extractor = transformers.WhisperFeatureExtractor if whisper else transformers.Wav2Vec2FeatureExtractor
    inputs = extractor.from_pretrained(folder)(case["audio"], sampling_rate=16000, return_tensors="pt")
    if whisper:
        inputs["decoder_input_ids"] = torch.tensor(case["tokens"])[None]
    with torch.no_grad():
        np.save(folder / "logits.npy", model.float().eval()(**inputs).logits[0].numpy())


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        main(Path(argument))
