import pytest

from asrkit.cli import main
from asrkit.runtime import _health
from asrkit.runtime._health import Check


@pytest.fixture
def doctor(tmp_path, monkeypatch, capsys):
    """The exit code, standard output and standard error of `asrkit doctor`."""
    monkeypatch.chdir(tmp_path)

    def doctor(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["doctor", *map(str, arguments)])
        return ending.value.code, *capsys.readouterr()

    return doctor


def test_a_sound_machine_passes(doctor, tmp_path):
    code, output, _ = doctor("devices=cpu:2")
    assert code == 0, output
    assert {line.split()[1] for line in output.splitlines()} >= {"versions", "memory", "disk", "driver"}
    trials = [line.removeprefix("ok       trial     ") for line in output.splitlines()[-5:]]
    on_one = [f"{step} on cpu:0" for step in ("matrix product", "convolution", "LSTM", "XLA")]
    assert trials == [*on_one, "all-reduce over 2 devices"]
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_the_gpus_pass(doctor):
    code, output, _ = doctor("devices=gpu")
    assert code == 0, output
    assert "ok       trial     LSTM on gpu:0" in output


def test_a_trial_that_runs_out_of_time_fails_and_spares_this_process(doctor, tmp_path):
    (tmp_path / "run.yaml").write_text("data: {train: absent.jsonl}\ndevices: cpu")
    code, output, errors = doctor("--config", "run.yaml", "--timeout", 0.01)
    assert (code, errors.splitlines()[-1]) == (2, "error: 1 check failed.")
    assert "not done after 0.01 s" in output
    assert "not checked, since the devices failed" in output


def test_a_warning_is_no_failure(doctor, monkeypatch):
    monkeypatch.setattr(_health, "check_devices", lambda *_: [Check("warning", "driver", "odd\n> \x1b[2J")])
    code, output, _ = doctor()
    assert code == 0
    assert output.endswith("warning  driver    odd\n                   > \\x1b[2J\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--overfit"], "--overfit needs a model and data"),
        (["seed=1"], "seed=1 needs --config FILE"),
        (["devices=tpu"], "devices: must be auto, cpu"),
        (["--config", "absent.yaml"], "there is no file absent.yaml"),
    ],
)
def test_bad_arguments(doctor, arguments, expected):
    code, output, errors = doctor(*arguments)
    assert (code, output) == (2, "")
    assert expected in errors
