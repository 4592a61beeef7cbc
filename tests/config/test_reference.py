import re

from scripts import config_reference


def test_a_row_gives_type_bounds_default_and_meaning():
    page = config_reference.render()
    assert "\n| `epsilon` | number > 0 | `1e-08` | Adam's epsilon. |\n" in page
    assert "\n| `lr` | number > 0 | *chosen* | Peak learning rate. |\n" in page


def test_the_examples_in_the_manual_load(load, monkeypatch):
    monkeypatch.setenv("SPEECH", "/speech")
    page = config_reference.PAGE.with_name("configuration.md").read_text(encoding="utf-8")
    first, second = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    with open("small.yaml", "w", encoding="utf-8") as file:
        file.write(first)
    inherited = load(second)
    assert inherited.data == load(first).data
    assert (inherited.model.encoder.layers, inherited.model.encoder.dim, inherited.model.ctc) == (
        12,
        96,
        None,
    )
