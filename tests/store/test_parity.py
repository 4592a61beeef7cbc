"""Imported models against the logits that transformers_oracle.py stored, and its transcripts of speech."""

import json
from pathlib import Path

import numpy as np
import pytest

from asrkit.corpora import read_corpus
from asrkit.decoding import greedy_search, unpack
from asrkit.inference import Recognizer
from asrkit.store import load_model
from tests.store import parakeet_checkpoints as parakeet
from tests.store.checkpoints import (
    CASES,
    ENCODER_CASES,
    LABELS,
    W2V_BERT_CASES,
    W2V_BERT_SAMPLES,
    case_audio,
    mms,
    write,
)

pytestmark = pytest.mark.grappler

GOLDEN = Path(__file__).with_name("golden")
OUTPUTS = np.load(GOLDEN / "outputs.npz")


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


@pytest.mark.parametrize("architecture", ENCODER_CASES)
def test_hubert_and_models_with_no_head_encode_as_in_transformers(architecture, tmp_path):
    model, _ = load_model(write(tmp_path, ENCODER_CASES[architecture]))
    assert list(model.heads) == (["ctc"] if architecture == "HubertForCTC" else [])
    encoded, _ = model.encode(parakeet.AUDIO[None], [4001])
    expected = OUTPUTS[architecture]
    np.testing.assert_allclose(encoded[0, : len(expected)], expected, atol=2e-4)


@pytest.mark.parametrize("head", parakeet.HEADS)
def test_parakeet_gives_the_logits_and_the_greedy_labels_of_transformers(head, tmp_path):
    model, _ = load_model(write(tmp_path, parakeet.parakeet(head)))
    encoded, frames = model.encode(parakeet.AUDIO[None], [len(parakeet.AUDIO)])
    expected = OUTPUTS[f"parakeet_{head}_logits"]
    if head == "ctc":
        np.testing.assert_allclose(model.ctc.logits(encoded)[0], expected, atol=2e-4)
        return
    transducer = model.transducer
    predicted = transducer.predict_all(np.array([parakeet.LABELS]), np.array([len(parakeet.LABELS)]))
    halves = transducer.project(encoded)[0, :, None], predicted
    logits = transducer.join_with_durations(*halves) if head == "tdt" else [transducer.join(*halves)]
    np.testing.assert_allclose(np.concatenate(logits, -1), expected, atol=5e-4)
    (found,) = unpack(greedy_search(transducer, encoded, frames))
    assert len(set(found.ids)) > 1
    assert list(found.ids) == OUTPUTS[f"parakeet_{head}_ids"].tolist()
    assert list(found.frames) == OUTPUTS[f"parakeet_{head}_frames"].tolist()


@pytest.mark.parametrize("name", W2V_BERT_CASES)
def test_w2v_bert_gives_among_garbage_what_transformers_gives_alone(name, tmp_path):
    model, _ = load_model(write(tmp_path, W2V_BERT_CASES[name]))
    lengths = np.array([*W2V_BERT_SAMPLES, 0])
    audio = np.where(np.arange(5000) < lengths[:, None], parakeet.AUDIO[:5000], np.nan)
    found, frames = model.encode(audio, lengths)
    found = model.ctc.logits(found) if model.ctc else found
    assert np.isfinite(found).all()
    edge = 2 if name == "unstrided_adapter" else 0  # The frames that transformers loses at each end.
    for row, samples in enumerate(W2V_BERT_SAMPLES):
        wanted = np.pad(OUTPUTS[f"w2v_bert_{name}_{samples}"], [(edge, edge), (0, 0)], "edge")
        np.testing.assert_allclose(found[row, : frames[row]], wanted, atol=1e-3)


@pytest.mark.parametrize(("language", "code"), [(None, "eng"), ("tur", "tur")])
def test_mms_gives_the_logits_of_transformers_with_each_adapter(language, code, tmp_path):
    model, tokenizer = load_model(write(tmp_path, mms()), language=language)
    encoded, _ = model.encode(parakeet.AUDIO[None, :4001], [4001])
    np.testing.assert_allclose(model.ctc.logits(encoded)[0], OUTPUTS[f"mms_{code}"], atol=2e-4)
    assert ("Ç" in tokenizer.pieces) == (code == "tur")


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_real_speech_gives_the_transcripts_of_transformers(corpora, name):
    lines = (corpora / "reference" / f"{name.split('/')[1]}.dev-clean.jsonl").read_text().splitlines()
    expected = {line["id"]: line["text"].strip() for line in map(json.loads, lines)}
    utterances = list(read_corpus(corpora / "LibriSpeech/dev-clean"))[:3]
    found = Recognizer(*load_model(name)).transcribe_batch([u.load(16000) for u in utterances], 16000)
    assert [x.text for x in found] == [expected[u.id] for u in utterances]
