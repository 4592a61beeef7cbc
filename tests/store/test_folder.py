import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from asrkit.errors import ModelError
from asrkit.store import load_model, save_model
from tests import tiny

VERSION_1_LOSSES = [114.0532, 48.4588, 17.6257]  # As the release that wrote the folder computed them.


@pytest.fixture
def folder(tmp_path):
    save_model(tiny.model("transformer", "ctc"), tiny.TOKENIZER, tmp_path / "model")
    return tmp_path / "model"


def test_a_newer_format_asks_for_an_upgrade(folder):
    (folder / "model.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(ModelError, match=r"format version 2.*Upgrade"):
        load_model(folder)


def test_cut_weights_are_reported(folder):
    (folder / "weights.safetensors").write_bytes((folder / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(ModelError, match="cannot be read"):
        load_model(folder)


def test_a_missing_weight_is_named(folder):
    weights = safetensors.numpy.load_file(folder / "weights.safetensors")
    del weights["ctc/output/bias"]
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
