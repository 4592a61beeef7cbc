"""The comparison can fail, nothing is lost or half written, and faults are named."""

import json
import shutil
import sys
import zipfile

import keras
import numpy as np
import pytest
import soundfile
import tensorflow as tf

import asrkit
from asrkit.cli import main
from asrkit.errors import AudioError, ConfigError, ModelError
from asrkit.export import export_model
from asrkit.export._check import check_export, trial_audio
from asrkit.export._export import FORMATS
from asrkit.inference import Recognizer
from asrkit.layers import LogMel
from asrkit.models import CTCHead, SpeechModel
from asrkit.store import load_model, save_model
from tests import tiny
from tests.export.models import WAVEFORMS, talkative


class Through(keras.layers.Layer):
    def __init__(self, function=lambda x: x):
        super().__init__()
        self.function = function

    def call(self, x, lengths):
        y = self.function(x)
        y.set_shape(x.shape)
        return y, lengths


def bare(*function):
    """A model that is quick to export."""
    keras.utils.set_random_seed(0)
    head = CTCHead(vocab_size=tiny.TOKENIZER.vocab_size)
    return SpeechModel(frontend=LogMel(mels=16), encoder=Through(*function), ctc=head)


def run(capfd, *words):
    with pytest.raises(SystemExit) as ending:
        main(list(map(str, words)))
    return ending.value.code, *capfd.readouterr()


@pytest.mark.parametrize(
    ("format", "weight", "change", "message"),
    [
        ("litert", "encoder/block_0/norm/scale", 0.01, "the encoder's output is off by"),
        ("litert", "transducer/output/bias", np.arange(tiny.TOKENIZER.vocab_size), "it hears"),
        ("savedmodel", "transducer/joint/predictor/bias", 0.02, "it hears|other times or probabilities"),
    ],
)
def test_the_comparison_notices_one_changed_weight(folder, exports, format, weight, change, message):
    model, _ = load_model(folder)
    weight = model.named_weights()[weight]
    weight.assign(weight.numpy() + change)
    with pytest.raises(ModelError, match=message):
        check_export(exports[format], model, trial_audio(model, []))


def test_the_comparison_notices_a_fault_that_only_streams_have(folder, exports, monkeypatch):
    model, _ = load_model(folder)
    step = model.frontend.step
    monkeypatch.setattr(model.frontend, "step", lambda audio, *rest: step(1.1 * audio, *rest))
    with pytest.raises(ModelError, match="into a stream"):
        check_export(exports["litert"], model, trial_audio(model, []))


@pytest.mark.parametrize(("format", "int8"), [("savedmodel", False), ("litert", True), ("onnx", False)])
def test_a_failed_export_leaves_the_earlier_one_and_a_good_one_replaces_it(
    exports, tmp_path, monkeypatch, format, int8
):
    path, model = tmp_path / exports[format].name, bare()
    shutil.copytree(exports[format].parent, tmp_path, dirs_exist_ok=True)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    write, kernel = FORMATS[format].write, model.named_weights()["ctc/output/kernel"]

    def write_then_change(*arguments):
        write(*arguments)
        kernel.assign(-kernel)

    with (
        monkeypatch.context() as patch,
        pytest.raises(ModelError, match=r"was not kept.*(hears|labels differ)"),
    ):
        patch.setattr(FORMATS[format], "write", write_then_change)
        export_model(model, tiny.TOKENIZER, path, format=format, int8=int8, overwrite=True)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before
    with pytest.raises(ModelError, match="not made from the same model"):
        export_model(model, tiny.TOKENIZER, path, format=format)
    export_model(model, tiny.TOKENIZER, path, format=format, overwrite=True)
    assert list(tmp_path.glob(f"*{path.stem}.*")) == [path] * bool(path.suffix)
    with pytest.raises(ModelError, match=r"This export cannot stream.*custom layer"):
        asrkit.load(path).stream()


def test_a_model_that_hears_nothing_gives_empty_text_and_a_warning(tmp_path, monkeypatch):
    model, warnings = bare(), []
    model.named_weights()["ctc/output/bias"].assign(1e3 * np.eye(tiny.TOKENIZER.vocab_size)[0])
    monkeypatch.setattr("asrkit._console.log.warning", warnings.append)
    assert export_model(model, tiny.TOKENIZER, tmp_path / "out", format="litert").labels == 0
    assert "--check FILE" in warnings[0]
    assert asrkit.load(tmp_path / "out").transcribe(WAVEFORMS[0], 16000).text == ""


def test_only_an_export_of_the_same_format_is_overwritten(streaming, folder, exports, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    foreign = tmp_path / "foreign.tflite"
    foreign.write_bytes(exports["litert"].read_bytes()[:5000])
    (tmp_path / "b.onnx.data").write_text("mine")
    for format, path, message in (
        ("savedmodel", folder, "no record of writing"),
        ("savedmodel", exports["litert"], "is a file"),
        ("litert", tmp_path / "notes.txt", "no record of writing"),
        ("litert", foreign, "no record of writing"),
        ("litert", folder, "is a folder"),
        ("litert", tmp_path / "notes.txt" / "model.tflite", "cannot be written"),
        ("litert", exports["litert"], "same options"),
        ("onnx", exports["litert"], "same format"),
        ("onnx", tmp_path / "b.onnx", "b.onnx.data that asrkit did not write"),
        ("onnx", folder, "is a folder"),
    ):
        with pytest.raises(ModelError, match=message):
            export_model(streaming, tiny.TOKENIZER, path, format=format)
    assert (tmp_path / "notes.txt").read_text() == (tmp_path / "b.onnx.data").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"format": "coreml"}, ConfigError, "savedmodel, litert, onnx"),
        ({"format": "onnx", "head": "attention"}, ModelError, "for ONNX.*not an attention decoder"),
        ({"int8": True}, ConfigError, "8-bit weights are for --format onnx or litert"),
        ({"head": "rnnt"}, ModelError, "no 'rnnt' head"),
        ({"format": "litert", "head": "attention"}, ModelError, "not an attention decoder.*--head ctc"),
        ({"head": "attention", "chunk_ms": 80}, ModelError, "cannot stream"),
        ({"chunk_ms": 50}, ConfigError, "multiple of this model's frame"),
        ({"check": ["missing.wav"]}, AudioError, "missing.wav"),
    ],
)
def test_an_impossible_request_is_named(streaming, tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        export_model(streaming, tiny.TOKENIZER, tmp_path / "out", **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "format", "message"),
    [
        (tf.math.bessel_i0e, "litert", "no built-in op for BesselI0e"),
        (tf.math.bessel_i0e, "onnx", "no op for BesselI0e"),
        (lambda x: tf.numpy_function(np.tanh, [x], tf.float32), "savedmodel", "calls Python"),
        (lambda x: x * np.nan, "savedmodel", "gives NaN"),
    ],
)
def test_an_encoder_that_cannot_be_shipped_is_named_quietly(tmp_path, capfd, function, format, message):
    with pytest.raises(ModelError, match=message):
        export_model(bare(function), tiny.TOKENIZER, tmp_path / "out", format=format)
    assert "loc(" not in capfd.readouterr().err and not any(tmp_path.iterdir())


@pytest.mark.parametrize("format", FORMATS)
def test_an_unwritable_place_is_named_before_the_model_is_read(tmp_path, capfd, format):
    (tmp_path / "file").touch()
    code, _, errors = run(
        capfd, "export", tmp_path / "absent", "--format", format, "--out", tmp_path / "file/a/b"
    )
    assert code == 2 and "cannot be written" in errors


def test_a_missing_extra_is_named(folder, exports, tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "ai_edge_litert.interpreter", None)
    code, _, errors = run(capfd, "export", folder, "--format", "litert", "--out", tmp_path / "out")
    assert code == 2 and "`export` extra" in errors and "ai-edge-litert" in errors
    with pytest.raises(ModelError, match="`export` extra"):
        asrkit.load(exports["litert"])


def test_a_damaged_or_newer_export_is_named(exports, tmp_path):
    content = exports["litert"].read_bytes()
    (tmp_path / "cut").write_bytes(content[: len(content) // 2])
    (tmp_path / "hollow").write_bytes(content[:8] + bytes(5000) + content[5008:])
    (tmp_path / "cut.onnx").write_bytes(exports["onnx"].read_bytes()[:5000])
    for name in "unweighted", "garbled", "newer":
        shutil.copytree(exports["savedmodel"], tmp_path / name)
    shutil.rmtree(tmp_path / "unweighted" / "variables")
    (tmp_path / "garbled" / "saved_model.pb").write_bytes(content[:5000])
    (tmp_path / "newer" / "assets.extra" / "asrkit" / "export.json").write_text('{"version": 2}')
    messages = {"cut": "not a whole export", "newer": "format version 2"}
    for path in tmp_path.iterdir():
        with pytest.raises(ModelError, match=messages.get(path.name, "cannot be read")):
            asrkit.load(path)


def test_an_export_refuses_what_it_has_settled_or_lacks(exports):
    path = exports["litert"]
    with pytest.raises(ModelError, match="exported with the head transducer"):
        asrkit.load(path, head="ctc")
    recognizer = asrkit.load(path, head="transducer")
    with pytest.raises(ModelError, match="only the greedy search"):
        recognizer.transcribe(WAVEFORMS[0], 16000, beam=4)
    with pytest.raises(ModelError, match="chunks of 120 ms"):
        recognizer.stream(chunk_ms=80)


@pytest.mark.essential
def test_the_commands_export_transcribe_and_evaluate(tmp_path, capfd, full_trials):
    model, folder = talkative(tiny.model("deepspeech", "las", "ctc")), tmp_path / "model"
    save_model(model, tiny.TOKENIZER, folder)
    audio, out, corpus = tmp_path / "a.wav", tmp_path / "model.tflite", tmp_path / "dev.jsonl"
    soundfile.write(audio, WAVEFORMS[0], 16000)
    text = Recognizer(model, tiny.TOKENIZER, head="ctc").transcribe(audio).text
    corpus.write_text(json.dumps({"audio_filepath": "a.wav", "text": text}))
    options = "--format", "litert", "--out", out, "--head", "ctc", "--check", audio
    assert run(capfd, "export", folder, *options)[:2] == (0, f"{out}\n")
    assert json.loads(zipfile.ZipFile(out).read("export.json"))["export"]["head"] == "ctc"
    assert text and run(capfd, "transcribe", out, audio)[:2] == (0, f"{text}\n")
    assert json.loads(run(capfd, "evaluate", out, corpus, "--json")[1])["wer"] == 0
    code, _, errors = run(capfd, "export", out, "--format", "savedmodel", "--out", tmp_path / "again")
    assert code == 2 and "already an export" in errors
