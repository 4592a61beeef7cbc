"""Short runs on the devices, each against the same run on the CPU or on one device."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from asrkit.training import _attention_choice, train
from benchmarks.kills import metrics
from tests.data.tones import tone, write_corpus, write_tones
from tests.store import checkpoints, parakeet_checkpoints

pytestmark = pytest.mark.gpu

_CONFORMER = {"type": "conformer", "dim": 32, "layers": 2, "heads": 2, "kernel_size": 3}
_TRANSDUCER = {"predictor_dim": 16, "joint_dim": 16}
_LSTM = {"type": "rnn", "layers": 2, "units": 16, "subsampling": 2}
FAMILIES = {
    "conformer_ctc": {"encoder": _CONFORMER, "ctc": {}},
    "conformer_transducer": {"encoder": _CONFORMER, "transducer": _TRANSDUCER},
    "streaming_transducer": {
        "encoder": _CONFORMER | {"causal": True, "chunk_sizes": [4]},
        "transducer": _TRANSDUCER | {"predictor": "stateless", "loss": "exact"},
    },
    "fastconformer_tdt": {
        "encoder": _CONFORMER | {"type": "fastconformer", "subsampling": 4},
        "transducer": _TRANSDUCER | {"type": "tdt"},
    },
    "lstm_transducer": {"encoder": _LSTM, "transducer": _TRANSDUCER},
    "deepspeech": {"encoder": {"type": "deepspeech", "units": 16}, "ctc": {}},
    "las": {
        "encoder": _LSTM | {"cell": "gru", "bidirectional": True},
        "attention": {"type": "las", "units": 16, "embedding_dim": 8, "attention_dim": 8},
    },
    "transformer": {
        "encoder": {"type": "transformer", "dim": 32, "layers": 1, "heads": 2},
        "attention": {"type": "transformer", "dim": 32, "layers": 1, "heads": 2},
    },
}
PUBLISHED = {
    "whisper": checkpoints.whisper,
    "wav2vec2": checkpoints.wav2vec2,
    "parakeet": lambda: parakeet_checkpoints.parakeet("tdt"),
}
UPDATES = 5


def write_config(folder, family):
    """With no random numbers, and with SGD, under which a wrong gradient shows in the next loss."""
    settings = {
        "data": {
            "train": str(write_tones(folder / "train", 24)),
            "dev": str(write_tones(folder / "dev", 3, seed=1, prefix="dev")),
            "max_skipped_share": 0.5,
            "buckets": 1,
        },
        "augment": {"speeds": [1.0], "frequency_masks": 0, "time_masks": 0},
        "optimizer": {"name": "sgd", "lr": 0.02, "schedule": "constant", "warmup_steps": 0},
        "train": {"max_steps": UPDATES, "batch_seconds": 1.5, "log_every": 1},
        "model": {"dropout": 0},
    }
    if family in PUBLISHED:
        settings["init_from"] = str(checkpoints.write(folder / family, PUBLISHED[family]()))
    else:
        settings["model"] |= FAMILIES[family]
        settings["tokenizer"] = {"kind": "characters"}
    (folder / "run.yaml").write_text(json.dumps(settings))
    return folder / "run.yaml"


def curves(run_dir):
    lines = [line for line in metrics(run_dir) if "loss" in line]
    return np.array([[line["loss"], line["gradient_norm"]] for line in lines])


def run(config, name, *overrides):
    """Each update's loss and gradient norm."""
    train(config, [f"run_dir={config.parent / name}", *overrides])
    found = curves(config.parent / name)
    assert len(found) == UPDATES and np.isfinite(found).all()
    return found


def on_the_cpu(config):
    return run(config, "cpu", "devices=cpu", "train.xla=false")


@pytest.mark.parametrize("family", [*FAMILIES, *PUBLISHED])
def test_a_familys_first_updates_are_those_of_the_cpu(devices, tmp_path, family):
    config = write_config(tmp_path, family)
    np.testing.assert_allclose(run(config, "one", f"devices={devices.one}"), on_the_cpu(config), rtol=3e-2)
    assert "dev_wer" in metrics(tmp_path / "one")[-1]  # So its search ran on the device too.


@pytest.mark.parametrize("family", ["conformer_transducer", "lstm_transducer"])
def test_bfloat16_stays_close_to_float32(devices, tmp_path, family):
    config = write_config(tmp_path, family)
    halved = run(config, "one", f"devices={devices.one}", "train.precision=bfloat16")
    np.testing.assert_allclose(halved, on_the_cpu(config), rtol=0.15)


def test_updates_that_are_launched_ahead_learn_the_same(devices, tmp_path):
    config = write_config(tmp_path, "conformer_transducer")
    waited = run(config, "waiting", f"devices={devices.one}")
    train(config, [f"run_dir={tmp_path / 'ahead'}", f"devices={devices.one}", f"train.log_every={UPDATES}"])
    np.testing.assert_allclose(curves(tmp_path / "ahead"), waited.mean(0, keepdims=True), rtol=1e-2)


def test_the_chosen_form_of_attention_learns_what_the_plain_one_does(devices, tmp_path, monkeypatch):
    monkeypatch.setattr(_attention_choice, "_LEAST_SPEEDUP", 0)  # At this size it may not be faster.
    config = write_config(tmp_path, "conformer_ctc")
    settings = f"devices={devices.one}", "train.precision=bfloat16"
    plain = run(config, "plain", *settings, "train.fused_attention=false")
    np.testing.assert_allclose(run(config, "chosen", *settings), plain, rtol=0.05)


def test_two_devices_learn_what_one_does(devices, tmp_path):
    if devices.two is None:
        pytest.skip("needs two GPUs")
    config = write_config(tmp_path, "conformer_transducer")
    one, two = run(config, "one", f"devices={devices.one}"), run(config, "two", f"devices={devices.two}")
    np.testing.assert_allclose(two, one, rtol=1e-2)


def in_a_new_process(program, *arguments, **variables):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-4000:]
    return result.stderr


TRAIN = "import sys; from asrkit.training import train; train(sys.argv[1], sys.argv[2:])"
LIMIT_IN_MB = 400
WITH_LITTLE_MEMORY = f"""
import tensorflow as tf
limit = tf.config.LogicalDeviceConfiguration(memory_limit={LIMIT_IN_MB})
for gpu in tf.config.list_physical_devices("GPU"):
    tf.config.set_logical_device_configuration(gpu, [limit])
{TRAIN}
"""


def test_a_batch_that_does_not_fit_is_split_and_learns_the_same(devices, tmp_path):
    config = write_config(tmp_path, "conformer_ctc")
    corpus = write_corpus(tmp_path / "long", [tone(200 + 9 * index, 160_000) for index in range(32)])
    settings = [f"devices={devices.one}", f"data.train={corpus}", "train.batch_seconds=320"]
    settings += ["model.encoder.subsampling_channels=64", "train.accumulation_steps=1"]
    cpu_limit = {"TF_CPU_BFC_MEM_LIMIT_IN_MB": str(LIMIT_IN_MB), "TF_ENABLE_ONEDNN_OPTS": "0"}
    variables = cpu_limit if devices.kind == "cpu" else {}
    said = in_a_new_process(
        WITH_LITTLE_MEMORY, config, *settings, f"run_dir={tmp_path / 'split'}", **variables
    )
    assert "Out of memory: splitting each update" in said
    np.testing.assert_allclose(curves(tmp_path / "split"), run(config, "whole", *settings), rtol=1e-2)


def test_a_second_start_runs_on_the_compiled_code_of_the_first(devices, tmp_path):
    config, programs = write_config(tmp_path, "conformer_ctc"), []
    for name in "first", "second":
        settings = f"devices={devices.one}", f"run_dir={tmp_path / name}"
        in_a_new_process(TRAIN, config, *settings, ASRKIT_COMPILE_CACHE=str(tmp_path / "compiled"))
        programs.append({file: file.stat().st_mtime_ns for file in tmp_path.glob("compiled/*/*.pb")})
    assert programs[0] and programs[1] == programs[0]
    np.testing.assert_allclose(curves(tmp_path / "second"), curves(tmp_path / "first"), rtol=1e-2)
