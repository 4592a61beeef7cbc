"""Write golden/, where transformers is installed: `python -m tests.store.transformers_oracle`.

Each case becomes a folder as transformers saves it, in shards, with its logits in logits.npy. The outputs
of the other checkpoints, which the tests write for themselves, go into outputs.npz.
"""

import itertools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

from tests.store import parakeet_checkpoints as parakeet
from tests.store.checkpoints import (
    CASES,
    CONTROLS,
    ENCODER_CASES,
    LABELS,
    W2V_BERT_CASES,
    W2V_BERT_SAMPLES,
    case_audio,
    mms,
    write,
)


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


def load(architecture, files):
    with tempfile.TemporaryDirectory() as folder:
        kind = getattr(transformers, architecture)
        model, report = kind.from_pretrained(write(Path(folder), files), output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    return model.eval()


@torch.no_grad()
def encoder_output(architecture, files):
    extractor = transformers.Wav2Vec2FeatureExtractor(**files["preprocessor_config.json"])
    inputs = extractor(parakeet.AUDIO[:4001], sampling_rate=16000, return_tensors="pt")
    return load(architecture, files).base_model(**inputs).last_hidden_state[0].numpy()


@torch.no_grad()
def parakeet_outputs(head):
    files = parakeet.parakeet(head)
    model = load(f"ParakeetFor{head.upper()}", files)
    extractor = transformers.ParakeetFeatureExtractor(**files["preprocessor_config.json"])
    inputs = extractor(parakeet.AUDIO, sampling_rate=16000, return_tensors="pt")
    if head == "ctc":
        return {"logits": model(**inputs).logits[0].numpy()}
    history = torch.tensor([[parakeet.BLANK, *parakeet.LABELS]])
    durations = range(len(parakeet.PIECES), len(parakeet.PIECES) + len(parakeet.DURATIONS))
    found = model.generate(
        **inputs, decoder_start_token_id=parakeet.BLANK, suppress_tokens=list(durations), max_new_tokens=400
    )
    ids, steps = found.sequences[0].numpy(), found.durations[0].numpy()
    spoken = ids != parakeet.BLANK
    return {
        "logits": model(**inputs, decoder_input_ids=history).logits[0].numpy(),
        "ids": ids[spoken],
        "frames": (steps.cumsum() - steps)[spoken],
    }


@torch.no_grad()
def w2v_bert_output(files, samples):
    extractor = transformers.SeamlessM4TFeatureExtractor()
    inputs = extractor(parakeet.AUDIO[:samples], sampling_rate=16000, return_tensors="pt")
    return load(files["config.json"]["architectures"][0], files)(**inputs)[0][0].numpy()


@torch.no_grad()
def mms_logits(**language):
    with tempfile.TemporaryDirectory() as folder:
        files = write(Path(folder), mms())
        model = transformers.Wav2Vec2ForCTC.from_pretrained(files, ignore_mismatched_sizes=True, **language)
    return model.eval()(torch.tensor(parakeet.AUDIO[None, :4001])).logits[0].numpy()


def write_outputs(path):
    outputs = {name: encoder_output(name, files) for name, files in ENCODER_CASES.items()}
    for head in parakeet.HEADS:
        outputs |= {f"parakeet_{head}_{name}": x for name, x in parakeet_outputs(head).items()}
    for (name, files), samples in itertools.product(W2V_BERT_CASES.items(), W2V_BERT_SAMPLES):
        outputs[f"w2v_bert_{name}_{samples}"] = w2v_bert_output(files, samples)
    outputs |= {"mms_eng": mms_logits(), "mms_tur": mms_logits(target_lang="tur")}
    np.savez(path, **outputs)


if __name__ == "__main__":
    golden = Path(__file__).with_name("golden")
    if golden.exists():
        shutil.rmtree(golden)
    golden.mkdir()
    for name, case in CASES.items():
        write_case(case, golden / name)
    write_outputs(golden / "outputs.npz")
