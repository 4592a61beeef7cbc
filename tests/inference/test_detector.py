"""Getting the voice detector, and what the published one hears."""

import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import errors

from asrkit.corpora import read_corpus
from asrkit.errors import ModelError
from asrkit.inference import VoiceDetector, choose_detector
from asrkit.inference._speech import SpeechTracker


@pytest.fixture
def offline(monkeypatch):
    def refuse(*_, **__):
        raise errors.LocalEntryNotFoundError("no route to the hub")

    monkeypatch.delenv("ASRKIT_VAD")
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)


def test_it_is_on_by_default_and_says_so_if_it_cannot_be_had(offline, monkeypatch):
    with pytest.raises(ModelError, match=r"no route to the hub.*--vad FOLDER.*--vad off"):
        choose_detector(None).load()
    assert choose_detector("off") is None
    monkeypatch.setenv("ASRKIT_VAD", "off")
    assert choose_detector(None) is None and choose_detector("on") is not None


def test_an_export_downloads_it_only_when_asked(offline, monkeypatch, caplog):
    monkeypatch.setattr("asrkit._console.log.propagate", True)
    assert choose_detector(None, download=False) is None and "--vad on fetches it" in caplog.text
    assert choose_detector("on", download=False) is not None


def test_a_folder_must_hold_the_network(offline, tmp_path):
    with pytest.raises(ModelError, match=r"not on, off, or a folder that holds onnx/model\.onnx"):
        choose_detector(tmp_path).load()
    (tmp_path / "model.onnx").write_text("a sign-in page")
    with pytest.raises(ModelError, match=r"model\.onnx cannot be read.*--vad off"):
        choose_detector(str(tmp_path)).load()


@pytest.mark.hub
def test_it_needs_no_tensorflow():
    code = (
        "import sys, asrkit.inference as i; i.VoiceDetector().load(); sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.hub
def test_it_finds_a_loud_and_a_very_quiet_speaker_among_noises(corpora):
    utterances = list(read_corpus(corpora / "LibriSpeech" / "dev-clean"))
    loud, quiet = (each.load(16000)[8000:56000] for each in (utterances[0], utterances[-1]))
    hiss = np.random.default_rng(0).normal(0, 0.05, 80000)
    ring = 0.1 * np.sin(2 * np.pi * 440 * np.arange(80000) / 16000)
    tracker = SpeechTracker(VoiceDetector(), 16000)
    tracker.feed(np.concatenate([hiss, loud, np.zeros(8000), quiet / 300, ring]).astype(np.float32))
    tracker.finish()
    speech = tracker.speech
    assert (speech[0].start, speech[-1].end) == pytest.approx((5, 11.5), abs=0.5)
    assert sum(each.seconds for each in speech) > 5 and speech[0].level - speech[-1].level > 35
    assert sum(each.starts_turn for each in speech) == 1
