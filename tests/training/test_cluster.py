"""Two real workers on loopback."""

import contextlib
import json
import os
import signal
import time

import numpy as np
import pytest
import safetensors.numpy

from asrkit.training import train
from benchmarks.kills import Trainer, last_step, metrics, saved_step
from tests.cluster.loopback import free_addresses
from tests.training.processes import write_config

# Replicas draw their own dropout masks, and Adam and clipping would hide a wrong scale.
COMPARABLE = ["model.dropout=0", "optimizer.name=sgd", "optimizer.lr=0.01", "optimizer.clip_norm=null"]
COMPARABLE += ["train.max_steps=60", "train.eval_every=30"]


@pytest.fixture
def config(tmp_path):
    return write_config(tmp_path)


@pytest.fixture
def workers(config, tmp_path):
    """Start two workers: the chief from its settings, and the other from TF_CONFIG."""
    addresses, run_dir = free_addresses(2), tmp_path / "two"
    listed = f"cluster.workers=[{', '.join(addresses)}]", "cluster.index=0"
    tf_config = json.dumps({"cluster": {"worker": addresses}, "task": {"type": "worker", "index": 1}})

    @contextlib.contextmanager
    def start(*only_second):
        shared = "--config", config, *COMPARABLE
        with (
            Trainer(run_dir, *shared, *listed) as chief,
            Trainer(run_dir, *shared, *only_second, env=os.environ | {"TF_CONFIG": tf_config}) as second,
        ):
            yield chief, second

    return start


def test_two_workers_learn_what_one_does_though_one_pauses_and_is_killed(config, workers, tmp_path):
    one, two = tmp_path / "one", tmp_path / "two"
    with workers() as (chief, second):
        chief.wait_for_step(4)
        second.process.send_signal(signal.SIGSTOP)
        time.sleep(14)  # TensorFlow's own heartbeat would give up after 10 s.
        second.process.send_signal(signal.SIGCONT)
        chief.wait_for_step(last_step(two) + 12)
        second.process.kill()
        chief.wait(2, seconds=60)
        assert "error: worker 1 (127.0.0.1:" in chief.output and ") is gone" in chief.output
        assert "Traceback" not in chief.output
    assert len(list(tmp_path.rglob("*.tfrecord"))) == 2  # Train and dev, once.

    saved = saved_step(two)
    with workers() as both:
        for worker in both:
            worker.wait()
            assert f"Resuming from step {saved}." in worker.output

    train(config, [*COMPARABLE, f"run_dir={one}"])
    assert [line["step"] for line in metrics(two)] == [line["step"] for line in metrics(one)]
    for found, expected in zip(metrics(two), metrics(one), strict=True):
        assert found == pytest.approx(expected, rel=1e-3)
    weights = [safetensors.numpy.load_file(next(run.glob("model/*.safetensors"))) for run in (one, two)]
    for name, expected in weights[0].items():
        np.testing.assert_allclose(weights[1][name], expected, atol=1e-4, err_msg=name)
    assert {path.name for path in two.iterdir()} == {path.name for path in one.iterdir()} | {
        "status.1.json",
        "asrkit.1.log",
    }


def test_workers_with_different_settings_are_told_the_key(workers):
    with workers("seed=1") as both:
        for worker in both:
            worker.wait(2)
            assert "The workers differ:\n  seed: not set on worker 0, 1 on worker 1" in worker.output
