"""What the trainer does on GPUs, run on logical CPUs that stand in for them."""

import contextlib

import numpy as np
import pytest

from asrkit.config import load_config
from asrkit.data import Split
from asrkit.layers import Clock
from asrkit.optim import LearningRate
from asrkit.plan import _survey
from asrkit.training import early_warnings, new_task
from asrkit.training._dev import Dev
from asrkit.training._prefetch import on_devices
from asrkit.training._validation import Validator
from tests import tiny
from tests.runs import TEXTS, write_config, write_corpus
from tests.updates import make_runtime, make_updater


@pytest.fixture(scope="module")
def runtime():
    with make_runtime(2, target="gpu") as runtime:
        yield runtime


def make_task(folder, runtime, *overrides):
    return new_task(load_config(write_config(folder), overrides), runtime)


def test_each_device_reads_its_own_copy_through_the_one_traced_function():
    with make_updater("transformer", "ctc", replicas=2, target="gpu") as updater:
        twins = [[tiny.batch()] * 2]
        alike = updater.accumulate(twins, Clock(0)).sums
        updater.model.named_weights()["ctc/output/bias"].value.values[1].assign(np.arange(8.0))
        first, second = updater.accumulate(twins, Clock(0)).sums
    np.testing.assert_array_equal([alike[1], first], [alike[0]] * 2)
    assert np.abs(first - second).max() > 1 and [x.device[-5:] for x in (first, second)] == ["CPU:0", "CPU:1"]


def test_the_next_batches_are_the_same_and_already_on_their_devices(tmp_path, runtime):
    data = make_task(tmp_path, runtime).data
    with (
        contextlib.closing(data.updates(Split(2))) as plain,
        contextlib.closing(on_devices(data.updates(Split(2)), runtime.devices)) as placed,
    ):
        for _ in range(3):
            (expected,), (found,) = next(plain).micro_batches, next(placed).micro_batches
            assert [batch.audio.device for batch in found] == list(runtime.devices)
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_array_equal(ours.audio, theirs.audio)


def test_dev_is_shared_among_the_devices_and_scored_by_corpus(tmp_path, runtime):
    other = write_corpus(tmp_path, "other", TEXTS[:4], 70)
    task = make_task(tmp_path, runtime, f"data.dev=[{tmp_path / 'dev.jsonl'}, {other}]")
    dev = task.dev
    shared = Validator(task.model, task.tokenizer, dev, runtime)(lambda: None)
    with make_runtime() as single:
        alone = Validator(task.model, task.tokenizer, Dev({"other": dev.corpora["other"]}, {}), single)(
            lambda: None
        )
    assert len(shared.hypotheses) == 7 and set(alone.hypotheses) < set(shared.hypotheses)
    assert len({each.text for each in alone.hypotheses}) > 1
    assert shared.metrics()["dev_cer/other"] == alone.metrics()["dev_cer"]

    task.model.named_weights()["ctc/output/bias"].value.values[1].assign(99 * np.eye(8)[0])
    silenced = Validator(task.model, task.tokenizer, dev, runtime)(lambda: None)
    assert any(each.text for each in shared.hypotheses[::2]) and any(
        each.text for each in shared.hypotheses[1::2]
    )
    assert silenced.hypotheses[::2] == shared.hypotheses[::2]
    assert [each.text for each in silenced.hypotheses[1::2]] == [""] * 3


@pytest.mark.parametrize(("native", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_precision_follows_the_gpu_and_a_small_batch_is_named(
    tmp_path, runtime, monkeypatch, native, precision
):
    monkeypatch.setattr(_survey, "has_native_bfloat16", lambda target: native)
    task = make_task(tmp_path, runtime)
    (warning,) = early_warnings(task, runtime, LearningRate(task.config.optimizer, 4))
    assert task.precision == task.config.train.precision == precision
    assert "Each GPU gets 1 s of audio" in warning
