import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from asrkit.errors import ModelError
from asrkit.store import load_model, read_model, save_model, shared_value
from asrkit.text import train_tokenizer
from tests import tiny

VERSION_1_LOSSES = [114.0532, 48.4588, 17.6257]  # As the release that wrote the folder computed them.


@pytest.fixture
def folder(tmp_path):
    save_model(tiny.model("transformer", "ctc"), tiny.TOKENIZER, tmp_path / "model")
    return tmp_path / "model"


def drop_checksums(folder):
    """As the first release wrote a folder."""
    settings = json.loads((folder / "model.json").read_text())
    del settings["checksums"]
    (folder / "model.json").write_text(json.dumps(settings))


def change_weights(folder, change):
    weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    safetensors.numpy.save_file({n: change(n, x) for n, x in weights.items()}, folder / "weights.safetensors")


def test_zeroed_weights_and_another_tokenizer_of_the_same_size_fail_their_checksums(folder):
    train_tokenizer(["vwx yz"], kind="characters").save(folder)
    with pytest.raises(ModelError, match="the tokenizer is not the one that was saved"):
        load_model(folder)
    change_weights(folder, lambda name, x: np.zeros_like(x) if name == "ctc/output/kernel" else x)
    with pytest.raises(ModelError, match=r'weights\.safetensors is not the one .*delete "checksums"'):
        load_model(folder)


@pytest.mark.parametrize(("value", "message"), [(0, "every weight of the encoder is zero"), (np.nan, "NaN")])
def test_a_folder_with_no_checksums_is_refused_if_no_training_gives_its_weights(folder, value, message):
    drop_checksums(folder)
    change_weights(folder, lambda _, x: np.full_like(x, value))
    with pytest.raises(ModelError, match=message):
        load_model(folder)


def test_the_settings_and_the_normaliser_may_be_edited(folder):
    for name, old, new in (
        ("model.json", '"dropout": 0.0', '"dropout": 0.5'),
        ("vocabulary.json", "keep", "lower"),
    ):
        (folder / name).write_text((folder / name).read_text().replace(old, new, 1))
    model, tokenizer = load_model(folder)
    assert (model.encoder.dropout, tokenizer.normalizer.case) == (0.5, "lower")


def test_saving_again_keeps_the_users_own_files(folder):
    (folder / "notes").mkdir()
    for name in "README.md", "notes/model.json":
        (folder / name).write_text(name)
    save_model(tiny.model("deepspeech", "ctc"), tiny.TOKENIZER, folder)
    assert all((folder / name).read_text() == name for name in ("README.md", "notes/model.json"))


def test_loading_does_not_import_librosa(folder):
    program = (
        "import sys, asrkit; asrkit.load(sys.argv[1]); asrkit.pretrained.whisper.WhisperFrontend().build(); "
        "sys.exit('librosa' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True)


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "model.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(ModelError, match=r"format version 3.*Upgrade"):
        load_model(folder)


def test_cut_weights_are_reported(folder):
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(ModelError, match="cannot be read"):
        load_model(folder)


def test_weights_are_read_when_asked_for_and_from_the_file_that_was_opened(folder):
    expected = safetensors.numpy.load_file(folder / "weights.safetensors")
    tracemalloc.start()
    stored = read_model(folder)
    held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/_arrays.py")])
    tracemalloc.stop()
    assert sum(trace.size for trace in held.traces) < sum(x.nbytes for x in expected.values()) / 2
    save_model(tiny.model("transformer", "ctc", seed=1), tiny.TOKENIZER, folder)
    np.testing.assert_equal(dict(stored.weights), expected)


def test_a_folder_from_before_an_argument_existed_gets_its_default():
    head = read_model(Path(__file__).parents[1] / "release/0.1.0/models/gru").spec["transducer"]
    assert head["activation"] == "tanh"


def test_a_missing_weight_is_named(folder):
    weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    del weights["ctc/output/bias"]
    drop_checksums(folder)
    safetensors.numpy.save_file(weights, folder / "weights.safetensors")
    with pytest.raises(ModelError, match="ctc/output/bias is missing"):
        load_model(folder)


def test_saving_replaces_a_model_folder_and_nothing_else(folder, tmp_path):
    model = tiny.model("deepspeech", "ctc")
    save_model(model, tiny.TOKENIZER, folder)
    assert json.loads((folder / "model.json").read_text())["model"]["encoder"]["type"] == "deepspeech"
    with pytest.raises(ModelError, match="is not a model folder"):
        save_model(model, tiny.TOKENIZER, tmp_path)


def test_a_folder_of_format_version_1_still_opens_and_computes_the_same():
    model, tokenizer = load_model(Path(__file__).with_name("version_1"))
    assert tokenizer.pieces == tiny.TOKENIZER.pieces
    np.testing.assert_allclose(model(tiny.batch())["loss"], VERSION_1_LOSSES, rtol=1e-4)


def test_a_shared_value_is_no_copy_and_stays_when_its_weight_changes():
    with tf.device("CPU"):
        weight = keras.Variable(np.ones(64, np.float32))
        value = shared_value(weight)
        assert np.shares_memory(value, shared_value(weight))
        weight.assign_add(np.ones(64, np.float32))
    assert (value == 1).all() and (shared_value(weight) == 2).all()
