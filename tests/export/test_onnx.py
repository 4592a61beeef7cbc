"""ONNX exports, in asrkit and under ONNX Runtime alone."""

import json
import shutil

import numpy as np
import onnx
import pytest
import tensorflow as tf

import asrkit
from asrkit.errors import ModelError
from asrkit.export import _onnx
from asrkit.export._onnx_graph import convert
from asrkit.inference import import_runtime
from tests.export.models import (
    WAVEFORMS,
    assert_hears_any_length,
    assert_same_transcripts,
    exported,
    recognizer,
)

onnxruntime = import_runtime("onnxruntime")


def run(session, **inputs):
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, inputs), strict=True))


@pytest.mark.parametrize(
    "family",
    [
        "bigru lstm_transducer",
        "fastconformer tdt",
        "wav2vec2",
        "whisper_ctc",
        "parakeet_tdt",
        "w2v_bert",
        "w2v_bert_top",
    ],
)
def test_onnx_has_only_standard_ops_and_takes_any_length(family, tmp_path):
    path = tmp_path / "export"
    assert exported(family, path, format="onnx").labels
    onnx.checker.check_model(path, full_check=True)
    assert [x.domain for x in onnx.load(path).opset_import] == [""]
    assert_hears_any_length(path, family)


def test_onnx_runtime_alone_transcribes_and_streams_from_zeros(original, exports):
    audio = WAVEFORMS[2]
    whole = onnxruntime.InferenceSession(exports["onnx"])
    assert (
        run(whole, audio=audio)["utf8"].tobytes().decode().split()
        == original.transcribe(audio, 16000).text.split()
    )
    assert (
        json.loads(whole.get_modelmeta().custom_metadata_map["export.json"])["export"]["chunk_samples"]
        == 1920
    )

    step, text = onnxruntime.InferenceSession(exports["onnx"].with_name("a.stream.onnx")), b""
    state = {
        x.name: np.zeros(x.shape, "int32" if "int" in x.type else "float32") for x in step.get_inputs()[2:]
    }
    for chunk in np.split(audio, range(1920, len(audio), 1920)):
        padded = np.pad(chunk, (0, 1920 - len(chunk)), constant_values=np.nan)
        outputs = run(step, audio=padded, length=np.array(len(chunk), np.int32), **state)
        state, text = {name: outputs[f"next_{name}"] for name in state}, text + outputs["utf8"].tobytes()
    wanted = original.transcribe(audio, 16000, chunk_ms=120).text
    assert wanted and text.decode().split() == wanted.split()


def test_a_search_does_not_carry_weights_from_turn_to_turn(streaming, exports):
    graph = onnx.load(exports["onnx"]).graph
    (search,) = (node for node in graph.node if node.op_type == "Loop")
    weights = {tensor.name for tensor in graph.initializer} & streaming.named_weights().keys()
    read = {name for node in onnx.helper.get_node_attr_value(search, "body").node for name in node.input}
    assert "transducer/output/kernel" in weights & read and not weights & set(search.input)


def test_integers_round_down_as_in_tensorflow():
    def divide(x):
        return {
            "quotient": x // 3,
            "rest": x % 3,
            "magnitude": tf.abs(tf.signal.rfft(tf.cast(x, tf.float32))),
        }

    x, graph = np.arange(-8, 8, dtype=np.int32), convert(divide, {"x": tf.TensorSpec([16], tf.int32)}, {})
    outputs = run(onnxruntime.InferenceSession(graph.SerializeToString()), x=x)
    np.testing.assert_array_equal([outputs["quotient"], outputs["rest"]], np.divmod(x, 3))
    np.testing.assert_allclose(outputs["magnitude"], abs(np.fft.rfft(x)), rtol=1e-5)


def test_weights_too_large_for_one_file_lie_beside_it_once(exports, tmp_path, monkeypatch):
    monkeypatch.setattr(_onnx, "_LARGEST_FILE", 0)
    monkeypatch.setattr(_onnx, "_PAGE", 512)
    model, folder = recognizer("lstm ctc").model, tmp_path / "first"
    exported("lstm ctc", folder / "m.onnx", format="onnx")
    assert sorted(file.name for file in folder.glob("m*")) == ["m.onnx", "m.onnx.data", "m.stream.onnx"]
    assert 0.9 < (folder / "m.onnx.data").stat().st_size / (4 * model.count_params()) < 1.1
    path = folder.rename(tmp_path / "moved") / "m.onnx"
    recognizers = asrkit.load(path), recognizer("lstm ctc")
    assert_same_transcripts(*([each.transcribe(WAVEFORMS[0], 16000, stream=True)] for each in recognizers))

    shutil.copy(exports["onnx"].with_name("a.stream.onnx"), path.with_name("m.stream.onnx"))
    with pytest.raises(ModelError, match="is of another model"):
        asrkit.load(path).stream()
    path.with_name("m.stream.onnx").unlink()
    with pytest.raises(ModelError, match=r"needs m\.stream\.onnx beside it"):
        asrkit.load(path).stream()
    path.with_name("m.onnx.data").unlink()
    with pytest.raises(ModelError, match=r"cannot be read.*m\.onnx\.data"):
        asrkit.load(path)
