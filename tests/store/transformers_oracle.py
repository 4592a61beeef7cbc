"""Write golden/, where transformers is installed: `python -m tests.store.transformers_oracle`.

Each case becomes a folder as transformers saves it, in shards, with its logits in logits.npy.
"""

import shutil
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.store.checkpoints import CASES, CONTROLS, LABELS, case_audio, write


def write_case(case, folder):
    whisper = case.prompt is not None
    kind = transformers.WhisperForConditionalGeneration if whisper else transformers.Wav2Vec2ForCTC
    model, report = kind.from_pretrained(write(folder, case.files), output_loading_info=True)
    assert not report["missing_keys"], report
    (folder / "model.safetensors").unlink()
    model.to(getattr(torch, case.stored_dtype)).save_pretrained(folder, max_shard_size="20KB")
    extractor = transformers.WhisperFeatureExtractor if whisper else transformers.Wav2Vec2FeatureExtractor
    inputs = extractor.from_pretrained(folder)(case_audio(case), sampling_rate=16000, return_tensors="pt")
    if whisper:
        prompt = [CONTROLS[name] for name in ("startoftranscript", *case.prompt, "notimestamps")]
        inputs["decoder_input_ids"] = torch.tensor([prompt + LABELS])
    with torch.no_grad():
        np.save(folder / "logits.npy", model.float().eval()(**inputs).logits[0].numpy())


if __name__ == "__main__":
    golden = Path(__file__).with_name("golden")
    if golden.exists():
        shutil.rmtree(golden)
    golden.mkdir()
    for name, case in CASES.items():
        write_case(case, golden / name)
