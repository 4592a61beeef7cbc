import contextlib

import pytest

from asrkit.export import _check, export_model
from asrkit.inference import Recognizer
from asrkit.store import save_model
from tests import tiny
from tests.export.models import talkative

TRIAL_SECONDS = _check._TRIAL_SECONDS


@contextlib.contextmanager
def shortened():
    """An untrained search writes many labels for each frame, so it takes long on the usual trial audio."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_check, "_TRIAL_SECONDS", (0.7313, 0.0431, 0.3677, 0.3677))
        yield


@pytest.fixture(scope="module", autouse=True)
def short_trials():
    with shortened():
        yield


@pytest.fixture(autouse=True)
def no_voice_detector(monkeypatch):
    """It would rightly find no speech in tones."""
    monkeypatch.setenv("ASRKIT_VAD", "off")


@pytest.fixture
def full_trials(monkeypatch):
    monkeypatch.setattr(_check, "_TRIAL_SECONDS", TRIAL_SECONDS)


@pytest.fixture(scope="session")
def streaming():
    return talkative(tiny.model("causal", "stateless_transducer", "las", "ctc"))


@pytest.fixture(scope="session")
def original(streaming):
    """Its recogniser, which traces each graph once."""
    return Recognizer(streaming, tiny.TOKENIZER)


@pytest.fixture(scope="session")
def folder(streaming, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    save_model(streaming, tiny.TOKENIZER, path)
    return path


@pytest.fixture(scope="session")
def exports(streaming, tmp_path_factory):
    """The streaming transducer in each format that holds a graph. Each is made when it is first wanted."""
    root = tmp_path_factory.mktemp("exports")
    paths = {"savedmodel": root / "saved", "litert": root / "new" / "model.tflite", "onnx": root / "a.onnx"}

    class Exports(dict):
        def __missing__(self, format):
            with shortened():
                export_model(streaming, tiny.TOKENIZER, paths[format], format=format, chunk_ms=120)
            return self.setdefault(format, paths[format])

    return Exports()
