"""A model knows the published family that it descends from."""

import json
from pathlib import Path

import pytest

from asrkit.errors import ModelError
from asrkit.models import CTCHead, SpeechModel
from asrkit.store import family_of, load_model, read_model, save_model, save_stored
from asrkit.store._migration import migrate
from tests import tiny
from tests.store.checkpoints import headless, whisper, write
from tests.store.parakeet_checkpoints import parakeet

RELEASES = Path(__file__).parents[1] / "release"
PUBLISHED = {"whisper": whisper(), "wav2vec2": headless("HubertModel"), "parakeet": parakeet("tdt")}


def as_released(folder):
    settings = json.loads((folder / "model.json").read_bytes())
    del settings["family"]
    return settings


@pytest.mark.parametrize("name", PUBLISHED)
def test_an_import_keeps_its_family_in_a_folder_and_an_older_folder_gets_it(name, tmp_path):
    save_stored(read_model(write(tmp_path / "hub", PUBLISHED[name])), tmp_path / "saved")
    assert read_model(tmp_path / "saved").family == name
    settings = as_released(tmp_path / "saved") | {"longest_seconds": 9.0}  # As a new head's training sets it.
    assert migrate(settings) == settings | {"family": name}
    assert migrate(settings | {"family": None})["family"] is None


def test_a_published_encoder_takes_its_family_under_another_head(tmp_path):
    start, _ = load_model(write(tmp_path / "hub", PUBLISHED["wav2vec2"]))
    head = CTCHead(vocab_size=tiny.TOKENIZER.vocab_size)
    model = SpeechModel(frontend=start.frontend, encoder=start.encoder, ctc=head)
    save_model(model, tiny.TOKENIZER, tmp_path / "saved")
    assert family_of(load_model(tmp_path / "saved")[0]) == "wav2vec2"


def test_parakeets_front_end_does_not_make_a_model_parakeet(tmp_path):
    save_model(tiny.model("fastconformer", "ctc"), tiny.TOKENIZER, tmp_path)
    stored = read_model(tmp_path)
    assert (stored.spec["frontend"]["type"], stored.family) == ("parakeet", None)
    assert migrate(as_released(tmp_path))["family"] is None

    write(tmp_path, {"model.json": as_released(tmp_path) | {"family": "canary"}})
    with pytest.raises(ModelError, match="its family is 'canary'"):
        read_model(tmp_path)


@pytest.mark.parametrize(
    ("folder", "family"),
    [
        ("0.1.0/models/whisper", "whisper"),
        ("0.1.0/models/wav2vec2", "wav2vec2"),
        ("0.1.0/models/gru", None),
        ("8bbffe0/runs/tuned/checkpoints/step-00000002", "whisper"),
        ("8bbffe0/runs/frozen", "wav2vec2"),
        ("8bbffe0/runs/tdt", None),
    ],
)
def test_what_a_release_stored_gets_its_family(folder, family):
    assert read_model(RELEASES / folder).family == family
