import json

import numpy as np
import pytest
import soundfile

from asrkit.cli import main
from asrkit.inference import Recognizer
from tests.inference.listener import RATE, Listener, ToneDetector, say
from tests.tiny import TOKENIZER


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Evaluates two words and so much silence. Gives the WER, and whether a detector was loaded and used."""
    monkeypatch.chdir(tmp_path)
    detectors = []

    def load_recognizer(model, *, vad, **_):
        detectors.extend([] if vad == "off" else [ToneDetector()])
        return Recognizer(Listener(), TOKENIZER, vad=detectors[0] if detectors else "off")

    def run(seconds, *flags):
        soundfile.write("a.wav", np.pad(say(["ab", "cde"])[0], (0, seconds * RATE)), RATE)
        (tmp_path / "dev.jsonl").write_text(json.dumps({"audio_filepath": "a.wav", "text": "ab cde"}))
        with pytest.raises(SystemExit):
            main(["evaluate", "model", "dev.jsonl", "--json", *flags])
        wer = json.loads(capsys.readouterr().out)["wer"]
        return wer, bool(detectors), any(each.windows for each in detectors)

    monkeypatch.setattr("asrkit.cli._recognition.load_recognizer", load_recognizer)
    return run


@pytest.mark.parametrize(
    ("seconds", "flags", "detects"),
    [(1, [], False), (50, [], True), (1, ["--vad", "on"], True), (50, ["--vad", "off"], False)],
)
def test_the_detector_hears_long_recordings_and_utterances_only_on_request(run, seconds, flags, detects):
    assert run(seconds, *flags) == (0, detects, detects)
