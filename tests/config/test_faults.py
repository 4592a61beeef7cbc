import os
import subprocess
import sys

import pytest

from asrkit.config import load_config
from asrkit.errors import ConfigError


def message(action, *arguments):
    with pytest.raises(ConfigError) as caught:
        action(*arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "line", "expected"),
    [
        ("train:\n  max_step: 5", 2, "train.max_step: is not a setting. Did you mean train.max_steps?"),
        ("optimizer:\n  learning_rate: 1", 2, "Did you mean optimizer.lr?"),
        ("train:\n  lr: 1", 2, "train.lr: is not a setting here. `lr` belongs under optimizer"),
        ("train.max_steps: 5", 1, "`max_steps` belongs under train"),
        ("cluster:\n  zzz: 1", 2, "Those under cluster are: workers, index, timeout_seconds."),
        (
            "model:\n  encoder:\n    units: 8",
            3,
            "is not a setting of `type: conformer`, only of rnn, deepspeech",
        ),
        ("model:\n  encoder:\n    type: CONFORMER", 3, "not 'CONFORMER'. Did you mean conformer?"),
        ("model:\n  encoder: {dim: 10, heads: 4}", 2, "dim (10) must be even and a multiple of heads (4)"),
        ("model:\n  ctc:\n", 2, "model.ctc: is empty. Write {} for its defaults"),
        (
            "seed: 1\nasserts: ful",
            2,
            "asserts: must be 'off', 'basic' or 'full', not 'ful'. Did you mean full?",
        ),
        ("optimizer:\n  lr: fast", 2, "optimizer.lr: must be a number, not 'fast'."),
        ("optimizer:\n  lr: 0,001", 2, "Write numbers with a decimal point"),
        ("optimizer:\n  lr: .nan", 2, "optimizer.lr: must be"),
        ("optimizer:\n  betas: [0.9]", 2, "optimizer.betas: needs more values"),
        ("train:\n  max_steps: 10.000", 2, "train.max_steps: 10.000 is ambiguous"),
        ("train:\n  max_steps: true", 2, "must be a whole number, not 'true'"),
        ("train:\n  max_steps: 0", 2, "train.max_steps: must be greater than 0"),
        ("train: 5", 1, "train: must be a section"),
        ("augment:\n  speeds:\n  - 1\n  - 3", 4, "augment.speeds[1]: must be less than or equal to 2"),
        ("devices: cuda", 1, "devices: must be auto, cpu, cpu:N, gpu, or a list"),
        ("devices: [gpu:1, gpu:1]", 1, "name each GPU once"),
        ("data:\n  dev: a", 1, "data.train: is required"),
        ("data:\n  train: [{path: a, weight: 1}, b]", 1, "give every training corpus a weight, or none"),
        (
            "data:\n  train: $NOT_SET_HERE/a",
            2,
            "data.train: the environment variable NOT_SET_HERE is not set",
        ),
        ("run_dir: gs://bucket/run", 1, "is a URL"),
        ("run_dir: “runs/a”", 1, "curly quotes"),
        ("seed: 1\nseed: 2", 2, "seed: is already set on line 1"),
        ("train:\n\txla: true", 2, "is indented with a tab"),
        ("run_dir:\xa0a\nseed: 1", 1, "no-break space"),
        ("run_dir: a\xa0# note", 1, "no-break space"),
        ("```yaml\nseed: 1\n```", 1, "Markdown code fence"),
        ("seed: 1\nrun_dir: 'a\nasserts: off", 2, "is not valid YAML"),
        ("seed: 1\nrun_dir: a\x07", 2, "control character U+0007"),
        ("seed: 1\n---\nseed: 2", 3, "a second YAML document"),
        (
            "finetune:\n  freeze: *kernel",
            2,
            "Put single quotes around a value that holds a backslash or starts with one of *",
        ),
        ("seed: !!python/name:math.pi", 1, "is not supported"),
        ("base: run.yaml", 1, "inherit in a circle"),
        ("base: quikstart", 1, "Did you mean quickstart?"),
    ],
)
def test_a_fault_is_placed_and_explained(load, text, line, expected):
    said = message(load, text)
    assert said.startswith(f"run.yaml, line {line}: ")
    assert expected in said


def test_a_fault_in_a_base_names_the_base(load, tmp_path):
    (tmp_path / "base.yaml").write_text("data: {train: a}\ntrain:\n  max_steps: -1\n")
    assert message(load, "base: base.yaml\ntrain: {xla: false}").startswith(
        "base.yaml, line 3: train.max_steps"
    )


def test_several_bad_values_are_reported_together(load):
    lines = message(load, "seed: -1\nasserts: 3").splitlines()
    assert [line.split(": ")[:2] for line in lines] == [
        ["run.yaml, line 1", "seed"],
        ["run.yaml, line 2", "asserts"],
    ]


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seed", "'seed' is not of the form key.path=value"),
        ("train..xla=true", "is not of the form"),
        ("optimiser.lr=1", "optimiser: is not a setting. Did you mean optimizer?"),
        ("seed=", "seed: must be a whole number, not empty"),
        ("seed.x=1", "seed: must be a whole number, not a section"),
        ("augment.speeds=0.9,1.1", "lists in [brackets]"),
        ("augment.speeds=[0.9", "is not valid YAML"),
    ],
)
def test_a_bad_override_is_placed_on_the_command_line(load, override, expected):
    said = message(load, "", override)
    assert said.startswith("command line: ")
    assert expected in said


def test_what_is_not_a_config_file(load, tmp_path):
    load("")
    assert "Did you mean run.yaml?" in message(load_config, "rnu.yaml")
    assert "is not a regular file" in message(load_config, tmp_path)
    for content, expected in [
        (b"", "data.train: is required"),
        (b"- a", "is not a config"),
        (b"a\0\0b", "NUL"),
    ]:
        (tmp_path / "odd.yaml").write_bytes(content)
        assert expected in message(load_config, "odd.yaml")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seed: " + "[" * 100 + "]" * 100, "limit of 32 levels"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)),
            "100,000 values",
        ),
        ("seed: " + "[" * 600 + "]" * 600, "limit of 32 levels"),
        ("a: &a [*a]", "holds itself"),
        ("# comment\n" * 100_001, "limit of 1,000,000 characters"),
    ],
    ids=["nesting", "aliases", "deep nesting", "circle", "size"],
)
def test_past_a_limit_is_a_refusal(load, text, expected):
    assert expected in message(load, text)


def test_the_limit_on_bases(load, tmp_path):
    (tmp_path / "0.yaml").write_text("data: {train: a}\nseed: 9")
    for number in range(40):
        (tmp_path / f"{number + 1}.yaml").write_text(f"base: {number}.yaml")
    assert load("base: 30.yaml").seed == 9
    assert "limit of 32 bases" in message(load, "base: 40.yaml")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names are always Unicode")
def test_a_path_that_the_locale_cannot_spell(load):
    load("run_dir: café")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", "from asrkit.config import load_config; load_config('run.yaml')"]
    said = subprocess.run(command, env=ascii_only, capture_output=True, text=True).stderr.splitlines()[-1]
    assert "ConfigError: run.yaml, line 1: run_dir" in said
    assert "Set PYTHONUTF8=1" in said
