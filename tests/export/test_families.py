"""What is shipped is what was trained, for every family."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

import asrkit
from asrkit.export import export_model
from asrkit.export._savedmodel import spell
from asrkit.models import build_model
from tests import tiny
from tests.export.models import (
    WAVEFORMS,
    assert_hears_any_length,
    assert_same_transcripts,
    exported,
    recognizer,
    talkative,
)

ALONE = """
import json, sys
import tensorflow as tf
paths, audio = json.load(sys.stdin)
results = {}
for name, path in paths.items():
    model = tf.saved_model.load(path)
    batch = tf.ragged.constant(audio)
    served = model.signatures["serving_default"](
        audio=batch.to_tensor(float("nan")), lengths=tf.cast(batch.row_lengths(), tf.int32)
    )
    results[name] = [text.decode() for text in [*served["text"].numpy(), model.transcribe(audio[0]).numpy()]]
assert "asrkit" not in sys.modules
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each family's recogniser and SavedModel."""
    root = tmp_path_factory.mktemp("families")
    names = {"las": "bigru las ctc", "transformer": "transformer transformer", "whisper": "whisper"}
    names |= {"wav2vec2": "wav2vec2"}
    for key, name in names.items():
        exported(name, root / key)
    mixed = talkative(tiny.model("deepspeech", "ctc", precision="bfloat16"))
    export_model(mixed, tiny.TOKENIZER, root / "deepspeech")
    names["deepspeech"] = "deepspeech ctc"  # The same weights.
    return {key: (recognizer(name), root / key) for key, name in names.items()}


@pytest.mark.parametrize("family", ["las", "whisper"])
def test_a_loaded_savedmodel_gives_the_models_words_times_and_confidences(saved, family):
    original, path = saved[family]
    loaded = asrkit.load(path)
    assert loaded.has_word_times == (family == "las")  # Whisper times words only as a model.
    timestamps = "word" if loaded.has_word_times else "none"
    found = loaded.transcribe_batch(WAVEFORMS, 16000)
    wanted = original.transcribe_batch(WAVEFORMS, 16000, timestamps=timestamps)
    assert_same_transcripts(found, wanted)
    assert (found[0].words[0].start is not None) == loaded.has_word_times


def test_savedmodels_turn_waveforms_into_text_with_tensorflow_alone(saved, original, exports):
    families = saved | {"transducer": (original, exports["savedmodel"])}
    waveforms = [WAVEFORMS[0], WAVEFORMS[1], WAVEFORMS[0][:0]]
    request = {name: str(path) for name, (_, path) in families.items()}, [x.tolist() for x in waveforms]
    done = subprocess.run(
        [sys.executable, "-c", ALONE], input=json.dumps(request), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    for name, texts in json.loads(done.stdout).items():
        wanted = [each.text for each in families.pop(name)[0].transcribe_batch(waveforms, 16000)]
        assert wanted[0] and texts == [*wanted, wanted[0]], name
    assert not families


def test_a_savedmodel_refuses_audio_that_it_cannot_take(saved):
    serve = tf.saved_model.load(str(saved["whisper"][1])).signatures["serving_default"]
    for samples, lengths, message in (
        (16001, [16001], "at most 1 s"),
        (100, [101], "width of audio"),
        (100, [1, 1], "one length for each row"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            serve(audio=tf.zeros([1, samples]), lengths=tf.constant(lengths))


def test_the_graph_spells_any_bytes_as_python_does():
    spaces = [chr(code).encode() for code in range(0x3001) if chr(code).isspace()]
    pieces = [b"", "\ufeff\u200b".encode(), "語😀".encode(), *spaces, *(bytes([x]) for x in range(256))]
    random = np.random.default_rng(0)
    ids, lengths = random.integers(len(pieces), size=(3000, 6)), random.integers(7, size=3000)
    for row, length, text in zip(ids, lengths, spell(ids, lengths, pieces).numpy(), strict=True):
        joined = b"".join(pieces[index] for index in row[:length])
        assert text.decode() == " ".join(joined.decode(errors="replace").split()), joined


def operators(path):
    model = schema.Model.GetRootAs(path.read_bytes())
    return {model.OperatorCodes(index).BuiltinCode() for index in range(model.OperatorCodesLength())}


@pytest.mark.parametrize(
    "family", ["conformer ctc", "fastconformer tdt", "lstm lstm_transducer", "bigru ctc", "wav2vec2"]
)
def test_litert_has_only_built_in_ops_and_takes_any_length(family, tmp_path):
    path = tmp_path / "export"
    agreement = exported(family, path, format="litert")
    assert agreement.labels and not agreement.edits
    assert schema.BuiltinOperator.CUSTOM not in operators(path)
    assert_hears_any_length(path, family)


@pytest.mark.parametrize("format", ["savedmodel", "litert", "onnx"])
def test_an_export_streams_as_its_model_does(original, exports, format):
    stream = asrkit.load(exports[format]).stream()
    for piece in np.split(WAVEFORMS[2], [1, 2500, 2501, 9000]):
        stream.feed(piece)
    assert stream.chunk_ms == 120
    assert_same_transcripts([stream.finish()], [original.transcribe(WAVEFORMS[2], 16000, chunk_ms=120)])


def test_litert_streams_text_with_its_interpreter_alone(original, exports):
    interpreter, audio = Interpreter(str(exports["litert"])), WAVEFORMS[2]
    step, state = (interpreter.get_signature_runner(name) for name in ("stream_step", "stream_start"))
    state, text = state(), b""
    for chunk in np.split(audio, range(1920, len(audio), 1920)):
        padded = np.pad(chunk, (0, 1920 - len(chunk)), constant_values=np.nan)
        outputs = step(audio=padded, length=np.array(len(chunk), np.int32), **state)
        state, text = {name: outputs[name] for name in state}, text + outputs["utf8"].tobytes()
    wanted = original.transcribe(audio, 16000, chunk_ms=120).text
    assert wanted and text.decode().split() == wanted.split()


def test_8_bit_weights_shrink_the_file_and_spare_the_front_end(tmp_path):
    spec = tiny.spec("transformer", "ctc")
    spec["encoder"] = spec["encoder"] | {"dim": 192}
    model = talkative(build_model(spec))
    path = tmp_path / "model.tflite"
    agreement = export_model(model, tiny.TOKENIZER, path, format="litert", int8=True)
    assert 1e-4 < agreement.encoder_error < 0.05
    assert path.stat().st_size < 1.4 * model.count_params()
    filters = [x for x in Interpreter(str(path)).get_tensor_details() if sorted(x["shape"]) == [16, 257]]
    assert {x["dtype"] for x in filters} == {np.float32}
