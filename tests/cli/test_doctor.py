import re
from types import SimpleNamespace

import keras
import pytest
import tensorflow as tf

from asrkit.cli import main
from asrkit.config import load_config
from asrkit.doctor import _config
from asrkit.doctor._machine import Check
from asrkit.errors import RunError
from asrkit.runtime._placement import can_audit
from tests.training.processes import write_config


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
    monkeypatch.setattr(
        "asrkit.doctor.check_devices", lambda *_: [Check("warning", "driver", "odd\n> \x1b[2J")]
    )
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


class Whitening(keras.layers.Layer):
    def call(self, x):
        return x @ tf.raw_ops.MatrixSquareRoot(input=tf.eye(x.shape[-1]))


class OwnEncoder(keras.layers.Layer):
    def __init__(self, whiten=False, **kwargs):
        super().__init__(**kwargs)
        self.dense = keras.layers.Dense(32, activation="tanh")
        self.last = Whitening(name="whitening") if whiten else keras.layers.Identity()

    def build(self, input_shape):
        self.dense.build(input_shape)

    def call(self, x, lengths):
        return self.last(self.dense(x)), lengths


@pytest.fixture
def diagnose(doctor, tmp_path, monkeypatch):
    """`doctor --config` on a run with a user's own encoder, without the slow trial of the devices."""
    monkeypatch.setattr("asrkit.doctor.check_devices", lambda *_: ())
    encoder = f"model.encoder={{type: custom, path: '{__name__}:OwnEncoder'}}"
    return lambda *arguments: doctor("--config", write_config(tmp_path), encoder, *arguments)


@pytest.mark.skipif(not can_audit(), reason="this build of TensorFlow lists no GPU kernels")
def test_a_cpu_only_op_in_a_users_layer_is_named(diagnose):
    code, output, _ = diagnose("model.encoder.options.whiten=true")
    [failed] = [line for line in output.splitlines() if line.startswith("failed")]
    assert code == 2
    assert re.search(r"MatrixSquareRoot \(float32\) in \S*encoder\S*/whitening\S* has no GPU kernel", failed)


def test_a_sound_config_learns_one_batch_and_leaves_no_run(diagnose, tmp_path):
    code, output, _ = diagnose("--overfit", "optimizer.lr=0.02")
    assert code == 0, output
    assert "ok       config    the model learns one batch: its loss went from" in output
    assert not (tmp_path / "run").exists()


def test_a_run_under_way_is_checked_as_it_would_resume(stopped):
    config = load_config(stopped.run_dir / "config.yaml", ["model.encoder.dim=32"])
    with pytest.raises(RunError, match="holds a different run"):
        next(_config.diagnose(config))


def test_the_forecast_comes_last_and_a_warning_is_not_called_ok(diagnose, monkeypatch):
    full_disk = SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr("asrkit.doctor._forecast.shutil", full_disk)
    code, output, _ = diagnose("train.max_steps=null", "train.max_epochs=3", "optimizer.warmup_steps=999")
    epochs, time, memory, disk = output.splitlines()[-4:]
    assert re.fullmatch(r"ok +forecast +\d+ updates are [23]\.\d epochs of \d+", epochs)
    assert re.search(r"about 0:\d\d:\d\d at \d+\.\d\d s an update", time) and "GiB on the host" in memory
    assert code == 2 and re.match("failed +forecast +disk: .* lower train.keep_checkpoints", disk)
    assert "warning  config    optimizer.warmup_steps is 999" in output


def test_a_rate_too_low_to_learn_one_batch(diagnose):
    code, output, _ = diagnose("--overfit", "optimizer.lr=1e-9")
    assert code == 2
    assert re.search(
        "failed   config    the model does not learn one batch: .* at optimizer.lr=1e-09", output
    )


@pytest.mark.parametrize(
    ("override", "expected"),
    [("data.train=absent.jsonl", "absent.jsonl"), ("cluster.index=1", "there are no workers")],
)
def test_a_fault_in_the_data_or_the_cluster_is_a_failed_check(diagnose, override, expected):
    code, output, _ = diagnose(override)
    assert code == 2
    assert expected in output.partition("failed   config    ")[2]
