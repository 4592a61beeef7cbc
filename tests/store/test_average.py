import numpy as np
import pytest

from asrkit.cli import main
from asrkit.errors import ConfigError, ModelError
from asrkit.models import build_model
from asrkit.store import average_models, load_model, read_model, save_model, weight_values
from asrkit.text import train_tokenizer
from tests import tiny
from tests.store.checkpoints import whisper, write


def saved(folder, *, shift=0.0, tokenizer=tiny.TOKENIZER, **options):
    model = tiny.model("transformer", "ctc", **options)
    for weight in model.trainable_weights:
        weight.assign(weight + shift * np.random.default_rng(1).normal(size=weight.shape))
    save_model(model, tokenizer, folder)
    return folder


def test_the_mean_is_a_model_that_says_of_which(tmp_path, capsys):
    members = [
        saved(tmp_path / name, shift=shift, dropout=shift)
        for name, shift in (("a", 0), ("b", 0.01), ("c", 0.05))
    ]
    for _ in range(2):  # The same again is no conflict.
        with pytest.raises(SystemExit, match="0"):
            main(["average", *map(str, members), "--out", str(tmp_path / "mean")])
    wanted = weight_values(load_model(saved(tmp_path / "wanted", shift=0.02))[0])
    for name, value in weight_values(load_model(tmp_path / "mean")[0]).items():
        np.testing.assert_allclose(value, wanted[name], atol=1e-6, err_msg=name)
    assert read_model(tmp_path / "mean").provenance["average_of"] == [{"name": name} for name in "abc"]
    with pytest.raises(ModelError, match="not made from the same models"):
        average_models(members[:2], tmp_path / "mean")
    with pytest.raises(ModelError, match="no record of writing"):
        average_models(members, tmp_path / "wanted")
    with pytest.raises(ConfigError, match="one of the models to average"):
        average_models(members, members[0], overwrite=True)


def test_models_that_do_not_belong_together_are_refused_by_name(tmp_path):
    first, spec = saved(tmp_path / "first"), tiny.spec("transformer", "ctc")
    spec["encoder"]["heads"] = 4  # The weights have the same shapes.
    save_model(build_model(spec), tiny.TOKENIZER, tmp_path / "heads")
    save_model(tiny.model("transformer", "ctc", "las"), tiny.TOKENIZER, tmp_path / "parts")
    saved(tmp_path / "tokens", tokenizer=train_tokenizer(["uvw xy"], kind="characters"))
    saved(tmp_path / "seed", seed=1)
    causes = {
        "heads": "encoder.heads is 4, and not 2",
        "parts": "its parts are",
        "tokens": "another vocabulary",
    }
    for name, cause in (causes | {"seed": "unrelated"}).items():
        with pytest.raises(ModelError, match=f"{name} cannot be averaged with .*first: .*{cause}"):
            average_models([first, first, tmp_path / name], tmp_path / "mean")
    assert not (tmp_path / "mean").exists()


def test_a_published_model_goes_with_a_folder_that_was_made_from_it(tmp_path):
    published = write(tmp_path / "published", whisper(decoder_layers=1))
    save_model(*load_model(published), tmp_path / "own")
    average_models([published, tmp_path / "own"], tmp_path / "mean")
    np.testing.assert_equal(dict(read_model(tmp_path / "mean").weights), dict(read_model(published).weights))
