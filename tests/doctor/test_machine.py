import importlib.metadata
import json
import os
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tensorflow as tf

from asrkit._extras import install_hint
from asrkit.doctor import _machine, _trial
from asrkit.runtime._memory import Memory

QUOTED = "\n> E0000 failed call to cuInit"
GPU_ROW = "echo '0, NVIDIA L4, {}, 22000 MiB, 23034 MiB'"


def lines(checks):
    return [f"{check.verdict} {check.text}" for check in checks]


@pytest.fixture
def with_card(machine, monkeypatch):
    """Check a machine with one card, whose nvidia-smi is the shell `script`. No device is tried."""
    (machine / "dev/nvidia0").touch()
    monkeypatch.setenv("PATH", str(machine), prepend=":")
    monkeypatch.setattr(_machine, "_try_devices", lambda *_: ())
    monkeypatch.setattr(_machine, "CUDA_LIBRARIES", ("libfirst.so.1", "libsecond.so.2"))

    def check(script, devices="auto", limit=30):
        (machine / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (machine / "nvidia-smi").chmod(0o755)
        return lines(_machine.check_devices(devices, limit))

    return check


@pytest.mark.parametrize(
    ("script", "limit", "expected"),
    [
        (GPU_ROW.format("570.86"), 30, "ok GPU 0: NVIDIA L4, driver 570.86, 22000 MiB free of 23034 MiB"),
        (GPU_ROW.format("470.82"), 30, "failed .* CUDA 12 needs driver 525 or later"),
        (
            "echo 'Driver/library version mismatch'; exit 18",
            30,
            'failed .*code 18.: "Driver/library .* reinstall',
        ),
        ("exec sleep 600", 0.2, "failed nvidia-smi did not answer within 0.2 s. Install or reinstall"),
    ],
    ids=["sound", "old", "broken", "hanging"],
)
def test_the_driver(with_card, script, limit, expected):
    assert re.match(expected, with_card(script, limit=limit)[0])


def test_missing_cuda_libraries_are_named_with_the_fix(with_card, machine, monkeypatch):
    folder = machine / "packages/nvidia/first/lib"
    folder.mkdir(parents=True)
    (folder / "libfirst.so.1").touch()
    monkeypatch.syspath_prepend(machine / "packages")
    missing = f"libsecond.so.2 cannot be found. Run: {install_hint('cuda')}"
    assert "tensorflow[and-cuda]" in missing
    assert with_card("exit 1")[1] == f"failed {missing}"
    assert with_card("exit 1", devices="cpu")[1] == f"warning {missing}"
    (folder / "libsecond.so.2").touch()
    assert with_card("exit 1")[1].startswith("ok")


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this build of TensorFlow needs no CUDA")
def test_the_libraries_sought_are_those_that_tensorflow_was_built_for():
    header = Path(tf.sysconfig.get_include(), "third_party/gpus/cuda/cuda_config.h").read_text()
    for library in _machine.CUDA_LIBRARIES:
        name, version = re.fullmatch(r"lib(\w+?)(?:Lt)?\.so\.(\d+)", library).groups()
        assert f'TF_{name.upper()}_VERSION "{version}"' in header


def test_a_package_outside_the_tested_range(monkeypatch):
    real = importlib.metadata.version
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "2.15.0" if name == "keras" else real(name)
    )
    found = lines(_machine.check_versions())
    assert f"TensorFlow {tf.__version__}, Keras 2.15.0" in found[0]
    assert any(
        line.startswith("warning keras 2.15.0 is outside the tested range. Run: pip") for line in found
    )


@pytest.mark.parametrize(("used", "verdict"), [(4, "ok"), (7, "warning"), (7.9, "failed")])
def test_memory(monkeypatch, used, verdict):
    monkeypatch.setattr(_machine, "memory_limits", lambda: [Memory("container", int(used * 2**30), 2**33)])
    [line] = lines(_machine.check_memory(0.95))
    assert line.startswith(f"{verdict} the container has {8 - used:.1f} GiB free of 8.0 GiB")


@pytest.mark.parametrize(("free", "verdict"), [(2**36, "ok"), (2**30, "warning"), (2**20, "failed")])
def test_disk(tmp_path, monkeypatch, free, verdict):
    usage = shutil.disk_usage(tmp_path)._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert _machine.check_disk(tmp_path / "not/yet", "run_dir").verdict == verdict
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    [line] = lines([_machine.check_disk(tmp_path / "file/run", "run_dir")])
    assert line == f"failed run_dir {tmp_path}/file/run cannot be written: Not a directory. Choose another."


@pytest.mark.parametrize(
    ("fault", "limit", "expected"),
    [
        ("import time; time.sleep(600)", 3, "failed starting TensorFlow: not done after 3 s"),
        (
            "import os; os.write(2, b'bad CPU'); os.kill(os.getpid(), 9)",
            60,
            "ended with signal 9.\n> bad CPU",
        ),
    ],
    ids=["hang", "crash"],
)
def test_a_trial_that_hangs_or_crashes(machine, monkeypatch, fault, limit, expected):
    (machine / "tensorflow.py").write_text(fault)
    monkeypatch.setenv("PYTHONPATH", str(machine), prepend=os.pathsep)
    assert expected in lines(_machine.check_devices("cpu", limit))[-1]


@pytest.fixture
def trial(machine, monkeypatch, capsys):
    """Run the trial in this process, as if TensorFlow found no GPU."""
    real = tf.config.list_physical_devices
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [] if kind == "GPU" else real(kind))

    def run(command, limit):
        if command[0] != sys.executable:
            return 1, "", ""
        _trial.main(command[-1])
        return 0, capsys.readouterr().out, "I0000 routine\nE0000 failed call to cuInit\n"

    monkeypatch.setattr(_machine, "_run", run)
    return lambda devices: lines(_machine.check_devices(devices, 60))


def test_a_wrong_result_and_a_failing_op_are_reported_and_the_rest_tried(trial, monkeypatch):
    def no_cudnn(*_):
        raise tf.errors.UnimplementedError(None, None, "DNN library is not found.")

    monkeypatch.setattr(tf, "matmul", lambda a, b: a @ b * float("nan"))
    monkeypatch.setattr(tf.nn, "conv2d", no_cudnn)
    found = trial("cpu:3")
    assert "failed matrix product on cpu:0: the result differs from NumPy's by nan" + QUOTED in found
    assert "failed convolution on cpu:0: UnimplementedError: DNN library is not found." in found
    assert found[-1] == "ok all-reduce over 3 devices"


def test_the_lstm_trial_of_a_gpu_makes_asrkits_own_cudnn_call(monkeypatch):
    calls = []

    def cudnn(**arguments):
        calls.append((arguments["sequence_lengths"].numpy().tolist(), arguments["time_major"]))
        return SimpleNamespace(output=tf.zeros_like(arguments["input"]))

    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", cudnn)
    _trial._lstm(on_gpu=True)
    assert calls == [([5, 5], False), ([5, 2], False)]


@pytest.mark.parametrize(
    ("capability", "cudnn", "expected"),
    [
        (
            [7, 0],
            "9.13.0.50",
            r"failed .* 7\.0, .* Volta and Pascal .* pip install 'nvidia-cudnn-cu12<9\.11'",
        ),
        ([6, 1], None, "warning .* 6.1, .* If the convolution"),
        ([7, 0], "9.10.2.21", ""),
        ([7, 5], "9.13.0.50", ""),
    ],
)
def test_a_gpu_that_the_installed_cudnn_has_dropped(monkeypatch, capability, cudnn, expected):
    said = json.dumps({"capabilities": [[9, 0], capability]})
    monkeypatch.setattr(_machine, "_run", lambda *_: (0, said, ""))
    monkeypatch.setattr(_machine, "_installed", {"nvidia-cudnn-cu12": cudnn}.get)
    assert re.fullmatch(
        f"{expected}.*" if expected else "", "".join(lines(_machine._try_devices("gpu", 2, 9)))
    )


def test_a_card_that_tensorflow_cannot_use(trial, machine):
    (machine / "dev/nvidia0").touch()
    expected = (
        "failed devices: this machine has 1 NVIDIA device(s), but TensorFlow can use none. "
        "Training on the CPU needs devices=cpu."
    )
    assert expected + QUOTED in trial("auto")
    assert trial("gpu")[-1] == "failed devices: asks for a GPU, but TensorFlow finds no GPU." + QUOTED
