import numpy as np
import pytest
import safetensors.numpy

from asrkit.pretrained import FAMILIES
from asrkit.pretrained._weight_names import export_weights, import_weights
from asrkit.store import read_model
from tests.store.checkpoints import wav2vec2, whisper, write
from tests.store.parakeet_checkpoints import HEADS, parakeet


@pytest.mark.parametrize("make", [whisper, wav2vec2])
def test_the_table_that_imports_also_gives_the_published_tensors_back(make, tmp_path):
    folder = write(tmp_path / "model", make())
    stored, published = read_model(folder), safetensors.numpy.load_file(folder / "model.safetensors")
    table = FAMILIES[make.__name__].weight_names(stored.spec)
    exported = export_weights(table, stored.weights)

    plain = [name for name in published.keys() & exported.keys() if "pos_conv_embed" not in name]
    assert len(plain) >= len(published) - 4
    for name in plain:
        np.testing.assert_array_equal(exported[name], published[name], err_msg=name)
    for name, weight in import_weights(table, exported, "the export").items():
        np.testing.assert_allclose(weight, stored.weights[name], rtol=1e-5, err_msg=name)


@pytest.mark.parametrize("head", HEADS)
def test_parakeets_table_gives_every_tensor_back(head, tmp_path):
    files = parakeet(head)
    stored = read_model(write(tmp_path, files))
    exported = export_weights(FAMILIES["parakeet"].weight_names(stored.spec), stored.weights)
    expected = {name: x for name, x in files["model.safetensors"].items() if "num_batches" not in name}
    for name in [name for name in expected if "bias_hh" in name]:  # An LSTM's two biases come back as one.
        twin = name.replace("_hh", "_ih")
        expected[twin], expected[name] = expected[twin] + expected[name], 0 * expected[name]
    np.testing.assert_equal(exported, expected)
