"""8-bit ONNX exports."""

import re
import signal
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import openai
import pytest
import soundfile

import asrkit
from asrkit.export import _onnx
from asrkit.export._onnx_int8 import quantize
from asrkit.inference import import_runtime, open_export
from tests.export.models import WAVEFORMS, exported, recognizer

onnxruntime = import_runtime("onnxruntime")

KINDS = "parakeet_ctc", "parakeet_tdt", "wav2vec2"
WITHOUT_TENSORFLOW = """
import sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
from asrkit.cli import main
audio, *exports = sys.argv[1:]
for export in exports:
    try:
        main(["transcribe", export, audio])
    except SystemExit as ending:
        assert not ending.code
main(["serve", exports[-1], "--port", "0"])
"""


def product_in_8_bits(x, kernel):
    graph = "product (float[B, T, I] x) => (float[B, T, O] y) { y = MatMul(x, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> {graph}')
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=kernel.shape)
    _onnx._add_weights([model], quantize(model.graph, {"w": kernel}), 2**30, None)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize("channels", [256, 144, 7])
def test_a_product_is_close_in_every_frame_and_output_whatever_their_sizes(channels):
    random = np.random.default_rng(channels)
    x, kernel = (random.normal(size=shape).astype("f") for shape in [(2, 40, channels), (channels, 50)])
    frames, outputs = (10 ** random.uniform(-3, 3, shape).astype("f") for shape in [(2, 40, 1), 50])
    frames[0, 0] = outputs[0] = 0
    error = product_in_8_bits(x * frames, kernel * outputs) - (x * frames) @ (kernel * outputs)
    assert (np.abs(error) <= 0.06 * channels**0.5 * frames * outputs).all()
    assert product_in_8_bits(x[:, :0], kernel).shape == (2, 0, 50)


def test_one_large_channel_leaves_the_others_their_levels():
    random = np.random.default_rng(0)
    x, kernel = (random.normal(size=shape).astype("f") for shape in [(1, 40, 256), (256, 50)])
    x[..., 3] = 50
    error = product_in_8_bits(x, kernel) - x @ kernel
    assert error.std() / 16 < 0.04  # Rounded as they are, the others would be off by 0.06.


def test_the_largest_sums_do_not_saturate():
    x, kernel = np.ones((1, 2, 63), "f"), np.ones((63, 32), "f")
    np.testing.assert_allclose(product_in_8_bits(x, kernel), 63, rtol=1e-5)


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    """Each published kind's export, and how it agrees with its model."""
    paths = {name: tmp_path_factory.mktemp(name) / "m.onnx" for name in KINDS}
    return {name: (path, exported(name, path, format="onnx", int8=True)) for name, path in paths.items()}


def assert_only_the_encoders_products_are_in_8_bits(path, model):
    stored = onnx.load(path)
    assert [x.domain for x in stored.opset_import] == [""]
    names = {tensor.name for tensor in stored.graph.initializer}
    kernels = {name for name, x in model.named_weights().items() if name.endswith("kernel") and x.ndim == 2}
    dense = {name for name in kernels if name.startswith("encoder/") and "depthwise" not in name}
    assert {name.removesuffix("/int8") for name in names if name.endswith("/int8")} == dense
    assert dense and not dense & names


@pytest.mark.parametrize("name", KINDS)
def test_a_published_model_agrees_with_its_export_in_8_bits(int8, name):
    path, agreement = int8[name]
    assert 1e-4 < agreement.encoder_error < 0.1 and agreement.labels
    onnx.checker.check_model(path, full_check=True)
    assert_only_the_encoders_products_are_in_8_bits(path, recognizer(name).model)
    assert asrkit.load(path).transcribe(WAVEFORMS[0][:7], 16000).text == ""


def test_a_loop_and_a_stream_share_8_bit_weights_that_lie_beside_a_large_graph(tmp_path, monkeypatch):
    for name, value in ("_LARGEST_INT8_FILE", 0), ("_MANY_NODES", 0), ("_PAGE", 512):
        monkeypatch.setattr(_onnx, name, value)
    path, model = tmp_path / "m.onnx", recognizer("lstm ctc").model
    assert exported("lstm ctc", path, format="onnx", int8=True).encoder_error < 0.05
    for file in path, tmp_path / "m.stream.onnx":
        assert_only_the_encoders_products_are_in_8_bits(file, model)
    assert (tmp_path / "m.onnx.data").stat().st_size < 2.5 * model.count_params()
    options = open_export(path)._whole.get_session_options()
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL


def test_exports_are_transcribed_and_served_with_no_tensorflow(int8, original, exports, tmp_path):
    audio, small = tmp_path / "a.wav", int8["parakeet_tdt"][0]
    soundfile.write(audio, WAVEFORMS[0], 16000, "FLOAT")
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, audio, exports["litert"], exports["onnx"], small]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            urls = (re.search(r"http://127\.0\.0\.1:\d+/v1", line) for line in process.stderr)
            with openai.OpenAI(base_url=next(filter(None, urls))[0], api_key="none") as client:
                served = client.audio.transcriptions.create(file=audio, model="any").text
        finally:
            process.send_signal(signal.SIGINT)
        printed, _ = process.communicate()
    assert served and served == asrkit.load(small).transcribe(audio).text
    assert printed.splitlines()[:3] == [original.transcribe(audio).text] * 2 + [served]
