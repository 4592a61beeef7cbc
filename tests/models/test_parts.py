"""The table of parts: their defaults, and what stored models mean by the arguments that they lack."""

import json
import subprocess
import sys

import pytest

from asrkit.config import DROPOUT, _fields
from asrkit.config._model import ModelSettings
from asrkit.models import PARTS, LASDecoder, SpeechModel, build_model, describe_model, with_defaults
from asrkit.models._migration import stored_defaults
from asrkit.models._parts import default_arguments
from tests import tiny
from tests.release.probes import RELEASE

SECTIONS = [
    (name, _fields.type_name(section) if "type" in section.model_fields else name, section)
    for name in PARTS
    for section in _fields.sections(ModelSettings.model_fields[name].annotation)
    if "path" not in section.model_fields
]


@pytest.mark.parametrize(("name", "kind", "section"), SECTIONS)
def test_a_constructor_takes_each_setting_with_its_default(name, kind, section):
    settings = section.model_construct().model_dump(mode="json", exclude={"type"})
    elsewhere = {"dropout": DROPOUT, "pruned_warmup_steps": 0}
    arguments = default_arguments(PARTS[name][kind])
    assert {key: arguments[key] for key in settings} == {k: elsewhere.get(k, x) for k, x in settings.items()}


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name in PARTS for kind in PARTS[name]])
def test_every_argument_has_a_value_for_stored_models(name, kind):
    assert stored_defaults(name, kind).keys() == default_arguments(PARTS[name][kind]).keys()


@pytest.fixture
def change_default(monkeypatch):
    """Gives decoders another `label_smoothing`, which `get_config` does not list for their subclasses."""
    return lambda: monkeypatch.setitem(LASDecoder.__base__.__init__.__kwdefaults__, "label_smoothing", 0.4)


def test_a_later_default_changes_no_stored_spec(change_default):
    spec = tiny.spec("transformer", "gru_las")
    before = describe_model(build_model(spec))
    change_default()
    assert build_model(spec).attention.label_smoothing == 0.4
    assert describe_model(build_model(with_defaults(spec))) == before


def test_a_later_default_changes_no_keras_config(change_default):
    def stored():
        return json.loads(json.dumps(tiny.model("transformer", "gru_las").get_config()))

    older = stored()
    del older["attention"]["config"]["label_smoothing"]
    change_default()
    found = [SpeechModel.from_config(config).attention.label_smoothing for config in (older, stored())]
    assert found == [0.1, 0.4]


def test_a_users_class_is_stored_as_it_is():
    spec = {"encoder": {"type": "custom", "path": "mine:Encoder", "options": {}}}
    assert with_defaults(spec) == spec


def test_importing_the_models_is_enough_to_load_a_published_familys_keras_file():
    files = sorted(RELEASE.glob("models/*.keras"))
    program = "import sys, keras, asrkit.models; print(len([*map(keras.saving.load_model, sys.argv[1:])]))"
    assert subprocess.check_output([sys.executable, "-c", program, *files], text=True) == "3\n"
