"""Imported models against the transformers package, and against its transcripts of real speech."""

import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from asrkit.corpora import read_corpus
from asrkit.inference import Recognizer
from asrkit.store import load_model
from tests.store import checkpoints
from tests.store.checkpoints import CONTROLS

LABELS = [70, 257, 9, 120]
GERMAN = {"language": "de", "task": "translate"}
# name: files, samples, stored dtype, options, Whisper's prompt
CASES = {
    "whisper": (checkpoints.whisper(), 9001, "float32", GERMAN, ["de", "translate"]),
    "whisper_128_mels": (
        checkpoints.whisper(mels=128, decoder_layers=1),
        16000,
        "float16",
        GERMAN,
        ["de", "translate"],
    ),
    "whisper_english": (checkpoints.whisper(multilingual=False), 150, "bfloat16", {}, []),
    "wav2vec2_base": (checkpoints.wav2vec2(), 9001, "float32", {}, None),
    "wav2vec2_large": (checkpoints.wav2vec2(large=True), 9001, "float32", {}, None),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    peers = Path(os.environ.get("ASRKIT_BENCH_ENVS") or Path(__file__).parents[2] / ".bench")
    python = (
        Path(sys.executable)
        if importlib.util.find_spec("transformers")
        else peers / "transformers/bin/python"
    )
    if not python.exists():
        pytest.skip("needs the transformers package, here or where benchmarks/pretrained.py installs it")
    root = tmp_path_factory.mktemp("parity")
    for name, (files, samples, dtype, _, prompt) in CASES.items():
        audio = np.random.default_rng(0).normal(0.01, 0.1, samples).astype(np.float32)
        case = {"audio": audio, "dtype": dtype}
        if prompt is not None:
            case["tokens"] = [CONTROLS[x] for x in ("startoftranscript", *prompt, "notimestamps")] + LABELS
        np.savez(checkpoints.write(root / name, files) / "case.npz", **case)
    subprocess.run([python, Path(__file__).with_name("transformers_oracle.py"), *root.iterdir()], check=True)
    return root


@pytest.mark.parametrize("name", CASES)
def test_logits_equal_those_of_transformers(folders, name):
    *_, options, prompt = CASES[name]
    assert len(list((folders / name).glob("*.safetensors"))) > 1
    model, _ = load_model(folders / name, **options)
    audio, expected = np.load(folders / name / "case.npz")["audio"], np.load(folders / name / "logits.npy")
    encoded, frames = model.encode(audio[None], [len(audio)])
    if prompt is None:
        logits = model.ctc.logits(encoded)
    else:
        logits, expected = model.attention.logits(encoded, frames, [LABELS]), expected[len(prompt) + 1 :]
    np.testing.assert_allclose(logits[0], expected, atol=2e-4)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_real_speech_gives_the_transcripts_of_transformers(corpora, name):
    lines = (corpora / "reference" / f"{name.split('/')[1]}.dev-clean.jsonl").read_text().splitlines()
    expected = {line["id"]: line["text"].strip() for line in map(json.loads, lines)}
    utterances = list(read_corpus(corpora / "LibriSpeech/dev-clean"))[:3]
    found = Recognizer(*load_model(name)).transcribe_batch([u.load(16000) for u in utterances], 16000)
    assert [x.text for x in found] == [expected[u.id] for u in utterances]
