"""Run exports in transformers. It reads folders, waveforms and a text as JSON, and prints what each gives."""

import json
import sys

import numpy as np
import transformers

folders, waveforms, text = json.load(sys.stdin)
results = {}
for name, folder in folders.items():
    recognize = transformers.pipeline("automatic-speech-recognition", folder, trust_remote_code=True)
    _, report = type(recognize.model).from_pretrained(folder, output_loading_info=True)
    processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=True)
    options = {"generate_kwargs": {"num_beams": 1}} if recognize.model.config.model_type == "whisper" else {}
    heard = [recognize(np.array(audio, np.float32), **options)["text"] for audio in waveforms]
    ids = processor.tokenizer(text[name], add_special_tokens=False).input_ids
    faults = sorted(map(str, (key for keys in report.values() for key in keys)))
    results[name] = {"texts": heard, "ids": ids, "faults": faults}
print(json.dumps(results))
