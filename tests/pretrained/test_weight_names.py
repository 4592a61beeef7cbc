import numpy as np
import pytest
import safetensors.numpy

from asrkit.pretrained import FAMILIES
from asrkit.pretrained._weight_names import export_weights, import_weights
from asrkit.store import read_model
from tests.store.checkpoints import wav2vec2, whisper, write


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
