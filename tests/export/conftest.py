import pytest

from asrkit.export import export_model
from asrkit.store import save_model
from tests import tiny
from tests.export.models import talkative


@pytest.fixture(scope="session")
def streaming():
    return talkative(tiny.model("causal", "stateless_transducer", "las", "ctc"))


@pytest.fixture(scope="session")
def folder(streaming, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model"
    save_model(streaming, tiny.TOKENIZER, path)
    return path


@pytest.fixture(scope="session")
def exports(streaming, tmp_path_factory):
    """The streaming transducer in each format that holds a graph."""
    root = tmp_path_factory.mktemp("exports")
    paths = {"savedmodel": root / "saved", "litert": root / "new" / "model.tflite", "onnx": root / "a.onnx"}
    for format, path in paths.items():
        export_model(streaming, tiny.TOKENIZER, path, format=format, chunk_ms=120)
    return paths
