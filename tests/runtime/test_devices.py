import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from asrkit import _tensorflow
from asrkit.cluster import Cluster
from asrkit.config import ClusterSettings
from asrkit.errors import ConfigError, DeviceError
from asrkit.runtime import _nvidia
from asrkit.runtime._devices import (
    _join_workers,
    claim_device,
    claim_devices,
    has_native_bfloat16,
    set_tf32,
    start_runtime,
)


@pytest.fixture
def gpus(machine, monkeypatch):
    """Pretend that TensorFlow finds `count` GPUs, and record what it is told about them."""
    real, told = tf.config.list_physical_devices, {}

    def pretend(count):
        found = [f"card {index}" for index in range(count)]
        monkeypatch.setattr(
            tf.config, "list_physical_devices", lambda kind: found if kind == "GPU" else real(kind)
        )
        monkeypatch.setattr(tf.config, "set_visible_devices", lambda devices, _: told.update(visible=devices))
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: told.get("visible", found))
        monkeypatch.setattr(tf.config.experimental, "set_memory_growth", told.__setitem__)
        return told

    return pretend


def test_cpu_replicas_run_and_reduce():
    with start_runtime("cpu:2", ClusterSettings(), agreement={}, run_dir=Path()) as runtime:
        assert (runtime.replicas, runtime.target, runtime.describe()) == (2, "cpu", "2 CPU replicas")
        assert runtime.is_chief and runtime.gather((1, 2)) == [[1, 2]]
        assert runtime.strategy.reduce("sum", runtime.strategy.run(lambda: tf.constant(1.5)), None) == 3


def test_more_cpus_than_tensorflow_started_with():
    tf.zeros(1)
    with pytest.raises(
        DeviceError, match=r"needs 9 logical CPUs, but .* already started .* restart the kernel"
    ):
        claim_devices("cpu:9")


@pytest.mark.parametrize("devices", ["tpu", "cpu:0", "gpu:-1", ["cpu", "gpu:0"], []])
def test_an_unknown_form(devices):
    with pytest.raises(ConfigError, match=r"^devices: "):
        claim_devices(devices)


def test_gpu_without_one_is_an_error(gpus, monkeypatch):
    gpus(0)
    with pytest.raises(DeviceError, match=r"TensorFlow finds no GPU\. Run `asrkit doctor`"):
        claim_devices("gpu")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(DeviceError, match="CUDA_VISIBLE_DEVICES is ''"):
        claim_devices("gpu")


def test_auto_stops_only_for_a_device_that_should_work(gpus, machine, monkeypatch, caplog):
    gpus(0)
    assert claim_devices("auto") == ("cpu", ["/CPU:0"])
    (machine / "dev/nvidia0").touch()
    claim_devices("cpu")
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "-1")
        claim_devices("auto")
    assert not caplog.text
    with pytest.raises(DeviceError, match=r"has 1 NVIDIA device\(s\), but.*devices=cpu"):
        claim_devices("auto")


def test_auto_takes_every_gpu_and_warns_of_those_it_cannot(gpus, machine, caplog):
    gpus(2)
    for index in range(4):
        (machine / f"dev/nvidia{index}").touch()
    assert claim_devices("auto") == ("gpu", ["/GPU:0", "/GPU:1"])
    assert "can use only 2 of 4 NVIDIA devices" in caplog.text


def test_a_list_takes_only_those_gpus_and_their_memory_grows(gpus):
    told = gpus(3)
    assert claim_devices(["gpu:0", "gpu:2"]) == ("gpu", ["/GPU:0", "/GPU:1"])
    assert told == {"visible": ["card 0", "card 2"], "card 0": True, "card 2": True}
    with pytest.raises(DeviceError, match="asks for gpu:3, but the last GPU is gpu:2"):
        claim_devices(["gpu:3"])


@pytest.mark.parametrize(("device", "card"), [("auto", "card 0"), ("gpu", "card 0"), ("GPU:2", "card 2")])
def test_a_command_infers_on_one_gpu_and_hides_the_others(gpus, device, card):
    told = gpus(3)
    assert claim_device(device) == ("gpu", "/GPU:0")
    assert told == {"visible": [card], card: True}


def test_a_library_call_leaves_every_gpu_visible_and_growing(gpus):
    told = gpus(2)
    assert claim_device("gpu:1", exclusive=False) == ("gpu", "/GPU:1")
    assert claim_device("cpu", exclusive=False) == ("cpu", "/CPU:0")
    assert told == {"card 0": True, "card 1": True}


def test_auto_infers_on_what_the_process_has_left_visible(gpus):
    told = gpus(2)
    claim_devices(["gpu:1"])
    assert (claim_device(), told["visible"]) == (("gpu", "/GPU:0"), ["card 1"])
    claim_device("cpu")
    assert (claim_device(), told["visible"]) == (("cpu", "/CPU:0"), [])


def test_a_device_for_inference_that_is_not_one_or_not_there(gpus):
    gpus(1)
    with pytest.raises(DeviceError, match="device: asks for gpu:1, but the last GPU is gpu:0"):
        claim_device("gpu:1", exclusive=False)
    for device in "cpu:2", "gpu:0,gpu:1", "cuda":
        with pytest.raises(ConfigError, match="device: must be auto, cpu, gpu or gpu:N"):
            claim_device(device)


@pytest.mark.parametrize(
    ("capabilities", "native"),
    [([(8, 0), (9, 0)], True), ([(9, 0), (7, 5)], False), ([None], False), ([], False)],
)
def test_bfloat16_is_native_when_every_gpu_is_ampere_or_later(gpus, monkeypatch, capabilities, native):
    gpus(len(capabilities))
    details = {f"card {index}": {"compute_capability": each} for index, each in enumerate(capabilities)}
    monkeypatch.setattr(tf.config.experimental, "get_device_details", details.get)
    assert (has_native_bfloat16("gpu"), has_native_bfloat16("cpu")) == (native, False)


def test_tf32_can_be_turned_off_and_on():
    for enabled in False, True:
        set_tf32(enabled)
        assert tf.config.experimental.tensor_float_32_execution_enabled() == enabled


@pytest.mark.parametrize(("gpus_per_worker", "expected"), [(4, "NCCL"), (0, "RING")])
def test_workers_with_gpus_ask_for_nccl(monkeypatch, gpus_per_worker, expected):
    monkeypatch.setattr("asrkit.runtime._devices.outlast_pauses", lambda _: None)
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", lambda resolver, options: options)
    options = _join_workers(Cluster(("127.0.0.1:2001", "127.0.0.1:2002"), 0, 120), gpus_per_worker)
    assert options.implementation.name == expected


def test_a_card_with_no_driver_is_found_on_the_bus(machine):
    for slot, (vendor, kind) in enumerate(
        [("0x10de", "0x030200"), ("0x10de", "0x040300"), ("0x8086", "0x030000")]
    ):
        (machine / f"pci/{slot}").mkdir()
        (machine / f"pci/{slot}/vendor").write_text(f"{vendor}\n")
        (machine / f"pci/{slot}/class").write_text(f"{kind}\n")
    (machine / "dev/nvidiactl").touch()
    assert _nvidia.count_devices() == 1


NOISY_START = """
import os, sys
import asrkit.cluster._channel, asrkit.doctor._machine
assert "tensorflow" not in sys.modules
from asrkit._tensorflow import hidden_noise, import_quietly
import_quietly()
from asrkit.runtime._devices import claim_devices
print(claim_devices("cpu:2")[1])
with hidden_noise():
    os.write(2, b"I0000 00:00:1.5    7 port.cc:1] routine\\nF0000 00:00:1.5    7 a.cc:1] last words\\n")
"""


def test_a_fresh_start_is_quiet_but_for_faults(monkeypatch):
    for name in ("TF_CPP_MIN_LOG_LEVEL", "ASRKIT_VERBOSE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "1")  # Its notice ignores the log level.
    result = subprocess.run([sys.executable, "-c", NOISY_START], capture_output=True, text=True)
    assert result.stderr == "F0000 00:00:1.5    7 a.cc:1] last words\n"
    assert result.stdout == "['/CPU:0', '/CPU:1']\n"


@pytest.mark.parametrize(("has_driver", "level"), [(True, "2"), (False, "3")])
def test_errors_are_logged_where_cudnn_may_need_to_give_a_reason(tmp_path, monkeypatch, has_driver, level):
    monkeypatch.setattr(_tensorflow, "_GPU_DRIVER_FILES", [tmp_path if has_driver else tmp_path / "absent"])
    assert _tensorflow._log_level() == level


@pytest.mark.gpu
def test_auto_runs_on_every_gpu():
    with start_runtime("auto", ClusterSettings(), agreement={}, run_dir=Path()) as runtime:
        results = runtime.strategy.experimental_local_results(
            runtime.strategy.run(lambda: tf.eye(4) @ tf.eye(4))
        )
    assert len(results) == len(tf.config.list_physical_devices("GPU"))
    assert all("GPU" in result.device for result in results)
