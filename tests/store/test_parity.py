"""Imported models against the logits that transformers_oracle.py stored, and its transcripts of speech."""

import json
from pathlib import Path

import numpy as np
import pytest

from asrkit.corpora import read_corpus
from asrkit.inference import Recognizer
from asrkit.store import load_model
from tests.store.checkpoints import CASES, LABELS, case_audio

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.parametrize("name", CASES)
def test_logits_equal_those_of_transformers(name):
    case = CASES[name]
    assert len(list((GOLDEN / name).glob("*.safetensors"))) > 1
    model, _ = load_model(GOLDEN / name, **case.options)
    audio, expected = case_audio(case), np.load(GOLDEN / name / "logits.npy")
    encoded, frames = model.encode(audio[None], [len(audio)])
    if case.prompt is None:
        logits = model.ctc.logits(encoded)
    else:
        logits, expected = model.attention.logits(encoded, frames, [LABELS]), expected[len(case.prompt) + 1 :]
    np.testing.assert_allclose(logits[0], expected, atol=2e-4)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_real_speech_gives_the_transcripts_of_transformers(corpora, name):
    lines = (corpora / "reference" / f"{name.split('/')[1]}.dev-clean.jsonl").read_text().splitlines()
    expected = {line["id"]: line["text"].strip() for line in map(json.loads, lines)}
    utterances = list(read_corpus(corpora / "LibriSpeech/dev-clean"))[:3]
    found = Recognizer(*load_model(name)).transcribe_batch([u.load(16000) for u in utterances], 16000)
    assert [x.text for x in found] == [expected[u.id] for u in utterances]
