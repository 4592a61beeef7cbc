import codecs
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings, strategies as st

from asrkit.config import Config, differences, dump_config, load_config
from asrkit.config._recipes import recipes

SAMPLE = """\
# Café recordings
run_dir: runs/café
data:
  train:
    - path: more data.csv
      weight: 1.5
  max_seconds: 12.5
augment:
  speeds: [0.9, 1.0]
model:
  encoder:
    type: rnn
    bidirectional: true
  ctc: {}
optimizer:
  lr: 1e-3
"""


def test_a_corpus_is_enough(load, tmp_path):
    config = load("data:\n  train: train.jsonl\n")
    assert config.run_dir == tmp_path / "runs" / "run"
    assert [corpus.path for corpus in config.data.train] == [str(tmp_path / "train.jsonl")]
    assert (config.asserts, config.devices, config.data.dev) == ("basic", "auto", ())


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("optimizer.lr", "1e-3", 0.001),
        ("optimizer.lr", "3E-4", 0.0003),
        ("optimizer.lr", "'0.5'", 0.5),
        ("optimizer.clip_norm", "null", None),
        ("train.max_steps", "1e5", 100000),
        ("train.max_steps", "10_000", 10000),
        ("train.max_steps", "010", 10),
        ("train.accumulation_steps", "auto", "auto"),
        ("train.xla", "False", False),
        ("train.xla", "off", False),
        ("asserts", "off", "off"),
        ("finetune.language", "no", "no"),
        ("finetune.freeze", "encoder", ("encoder",)),
        ("augment.speeds", "[1, 1.1]", (1.0, 1.1)),
        ("devices", "cpu:2", "cpu:2"),
        ("devices", "[gpu:0, gpu:2]", ("gpu:0", "gpu:2")),
        ("cluster.workers", "[a:22, b:22]", ("a:22", "b:22")),
        ("tokenizer.replace", "{007: 1.50}", {"007": "1.50"}),
    ],
)
def test_a_value_means_the_same_in_a_file_and_on_the_command_line(load, key, text, value):
    names = key.split(".")
    in_file = load("\n".join(f"{'  ' * depth}{name}:" for depth, name in enumerate(names)) + f" {text}")
    assert load("", f"{key}={text}") == in_file
    found = in_file
    for name in names:
        found = getattr(found, name)
    assert (found, type(found)) == (value, type(value))


def test_bases_merge_by_key_and_overrides_come_last(load, tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/root.yaml").write_text(
        "seed: 1\ndata: {train: [a, b]}\noptimizer: {lr: 1, name: sgd}"
    )
    (tmp_path / "shared/base.yaml").write_text("base: root.yaml\nseed: 2\ntrain: {max_steps: 7}")
    config = load(
        "base: shared/base.yaml\ndata: {train: c}\noptimizer: {lr: 2}\ntrain:\n", "seed=3", "seed=4"
    )
    assert (config.seed, config.optimizer.lr, config.optimizer.name) == (4, 2, "sgd")
    assert config.train.max_steps == 7
    assert [Path(corpus.path).name for corpus in config.data.train] == ["c"]


def test_another_type_drops_the_inherited_keys_and_null_drops_a_head(load):
    text = "model: {encoder: {layers: 2, kernel_size: 5}, ctc: {}, transducer: {}}"
    assert load(text, "model.encoder.type=conformer").model.encoder.layers == 2
    model = load(text, "model.encoder.type=rnn", "model.transducer=null").model
    assert (model.encoder.type, model.encoder.layers, model.transducer) == ("rnn", 4, None)
    assert model.ctc is not None


def test_anchors_and_merge_keys(load):
    model = load("model:\n  encoder: &size {dim: 32, heads: 2}\n  attention: {<<: *size, heads: 8}").model
    assert (model.attention.dim, model.attention.heads, model.encoder.heads) == (32, 8, 2)


def test_an_anchors_name_can_be_used_again_and_standard_tags_work(load):
    config = load(
        "seed: &n 1\ntrain: {max_steps: &n !!int 2, log_every: *n}\nfinetune: {language: !!str null}"
    )
    assert (config.seed, config.train.log_every, config.finetune.language) == (1, 2, "null")


def test_paths_take_variables_and_home(load, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEECH", "/speech")
    monkeypatch.setenv("HOME", "/home/me")
    config = load("run_dir: ~/$$1\ndata:\n  train:\n  - $SPEECH/a\n  - ${SPEECH}2/b\n  - quickstart:train")
    assert config.run_dir == Path("/home/me/$1")
    assert [corpus.path for corpus in config.data.train] == ["/speech/a", "/speech2/b", "quickstart:train"]
    assert load("", "run_dir=a #1: b").run_dir == tmp_path / "a #1: b"
    assert load("init_from: openai/whisper-tiny").init_from == "openai/whisper-tiny"


def test_an_input_is_sought_in_the_working_folder_then_beside_its_file(load, tmp_path, caplog):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/base.yaml").write_text("data: {train: a.csv}")
    (tmp_path / "shared/a.csv").touch()
    assert load("base: shared/base.yaml").data.train[0].path == str(tmp_path / "shared/a.csv")
    (tmp_path / "a.csv").touch()
    assert load("base: shared/base.yaml").data.train[0].path == str(tmp_path / "a.csv")
    assert "both in the working folder and beside the config" in caplog.text


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + SAMPLE.encode(),
        SAMPLE.encode("utf-16"),
        SAMPLE.encode("cp1252"),
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.replace("\n", "\r").encode(),
        SAMPLE.replace("\n", "  # note\n\t\n").encode(),
        SAMPLE.replace(": ", ":\t").encode(),
        f"---\n{SAMPLE}---\n".encode(),
        SAMPLE.strip().replace("true", "TRUE").encode(),
    ],
    ids=["bom", "utf-16", "cp1252", "crlf", "cr", "comments", "tabs", "markers", "capitals"],
)
def test_ways_of_saving_a_file_give_the_same_settings(load, tmp_path, saved):
    clean = load(SAMPLE)
    (tmp_path / "saved.yaml").write_bytes(saved)
    assert load_config("saved.yaml") == clean


def test_a_dump_loads_back_equal_from_another_folder(load, tmp_path, monkeypatch):
    config = load(SAMPLE, "data.dev=$$HOME.csv", "asserts=off", "train.profile=[2, 3]")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    Path("dump.yaml").write_text(dump_config(config), encoding="utf-8")
    assert load_config("dump.yaml") == config


TEXTS = st.text(max_size=8) | st.sampled_from(["1e3", "null", "no", "<<", "0o7", ".5", "~", "a\xa0", "```"])


@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(TEXTS, TEXTS, max_size=3), st.floats(1e-30, 1e30))
def test_any_text_and_number_survive_a_dump(load, replace, lr):
    values = {"tokenizer": {"replace": replace}, "optimizer": {"lr": lr}}
    config = Config(run_dir="/run", data={"train": "/a"}, **values)
    assert load(dump_config(config)) == config


def test_differences_are_named_by_dotted_key(load):
    old, new = load("").model_dump(), load("", "seed=1", "train.max_steps=5").model_dump(mode="json")
    new["run_dir"] = old["run_dir"]
    assert differences(old, new) == {"seed": (0, 1), "train.max_steps": (10000, 5)}


@pytest.mark.parametrize("name", recipes())
def test_every_recipe_loads_by_name(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASRKIT_CORPORA", "/speech")
    assert load_config(name) == load_config(recipes()[name])
