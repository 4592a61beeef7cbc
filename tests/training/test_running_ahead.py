"""On a GPU, the host launches updates ahead of their results. A logical CPU stands in for one."""

import functools
import threading

import numpy as np
import pytest
import tensorflow as tf

from asrkit.data import TrainingData
from asrkit.errors import TrainingError
from asrkit.runtime import _devices
from asrkit.training import Callback, TrainStep, _step, _trainer
from asrkit.training._guard import Guard, judge
from asrkit.training._sums import Tally
from tests.runs import curve, logged, newest_checkpoint, read_lines, run, stored_weights, write_config

SETTINGS = "data.dev=[]", "train.max_steps=8", "train.log_every=4", "train.checkpoint_every=100"


class EachUpdate(Callback):
    """It makes the host wait, as on a CPU."""

    def on_update(self, run, metrics):
        pass


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setattr(_devices, "claim_devices", lambda _: ("gpu", ["/CPU:0"]))
    monkeypatch.setattr(_trainer, "peak_memory", lambda _: {})


@pytest.fixture
def launches(monkeypatch):
    """The number of each update that is launched."""
    numbers, launch = [], TrainStep.launch
    monkeypatch.setattr(TrainStep, "launch", lambda *args: numbers.append(args[2].step + 1) or launch(*args))
    return numbers


def spoil(monkeypatch, position, change):
    """Change the first batch of the update at this epoch and place, each time that it is read."""
    updates = TrainingData.updates

    def spoiled(*arguments):
        for update in updates(*arguments):
            if update.position == position:
                update.micro_batches[0][0] = change(update.micro_batches[0][0])
            yield update

    monkeypatch.setattr(TrainingData, "updates", spoiled)


def first_entry(x, value):
    return tf.tensor_scatter_nd_update(x, [[0, 0]], [value])


def assert_same_weights(folder, other):
    np.testing.assert_equal(
        stored_weights(newest_checkpoint(folder)), stored_weights(newest_checkpoint(other))
    )


def test_nothing_is_read_back_between_logged_updates(tmp_path, monkeypatch, launches):
    read_after, tensor = [], type(tf.zeros([])).__mro__[1]

    def spy(*arguments, read, **options):
        if launches and threading.current_thread() is threading.main_thread():
            read_after.append(launches[-1])
        return read(*arguments, **options)

    for name in "_numpy", "__array__":  # Every way from a tensor to a number goes through these.
        monkeypatch.setattr(tensor, name, functools.partialmethod(spy, read=getattr(tensor, name)))
    heads = "model.transducer={predictor: stateless, predictor_dim: 8, joint_dim: 8}"
    run(write_config(tmp_path), *SETTINGS, heads)
    assert launches == [*range(1, 9)] and set(read_after) == {4, 8}
    assert stored_weights(newest_checkpoint(tmp_path / "run"))["transducer/updates"] == 8


def test_a_bad_update_is_named_late_and_all_ends_as_if_the_host_had_waited(tmp_path, monkeypatch, launches):
    config = write_config(tmp_path)
    spoil(monkeypatch, (0, 1), lambda batch: batch._replace(audio=first_entry(batch.audio, np.nan)))
    said = []
    for name, callbacks in ("ahead", []), ("waiting", [EachUpdate()]):
        with logged() as messages:
            run(config, *SETTINGS, f"run_dir={tmp_path / name}", callbacks=callbacks)
        said += [each.replace(name, "") for each in messages if each.startswith("Skipped")]
    assert len(said) == 2 and said[0] == said[1] and launches == [*range(1, 9)] * 2
    assert said[0].startswith("Skipped update 2") and "(its audio is not finite)" in said[0]
    assert np.isnan(np.load(tmp_path / "ahead/bad_batches/step-00000002.npz")["audio"][0, 0])
    assert curve(tmp_path / "ahead") == curve(tmp_path / "waiting")
    assert_same_weights(tmp_path / "ahead", tmp_path / "waiting")


def test_updates_launched_after_a_fatal_one_change_nothing(tmp_path, monkeypatch, launches):
    config = write_config(tmp_path)
    run(config, *SETTINGS, "train.max_steps=1", f"run_dir={tmp_path / 'one'}")
    spoil(monkeypatch, (0, 1), lambda batch: batch._replace(labels=first_entry(batch.labels, 99)))
    with pytest.raises(TrainingError, match=r"Update 2 failed .*train-\d+ \(a label is the blank"):
        run(config, *SETTINGS)
    assert launches == [1, 1, 2, 3, 4] and newest_checkpoint(tmp_path / "run").name == "step-00000001"
    assert_same_weights(tmp_path / "run", tmp_path / "one")


def test_an_update_that_overflows_is_made_again_with_those_after_it(tmp_path, monkeypatch, launches):
    monkeypatch.setattr(_step, "FIRST_LOSS_SCALE", 2.0**16)
    config, settings = write_config(tmp_path), (*SETTINGS, "train.max_steps=4", "train.precision=float16")
    run(config, *settings, f"run_dir={tmp_path / 'waiting'}", callbacks=[EachUpdate()])
    tries = len(launches)
    run(config, *settings)
    assert 4 < tries < len(launches) - tries
    assert read_lines(tmp_path / "run/metrics.jsonl")[-1]["loss_scale"] == 2.0 ** (16 - (tries - 4))
    assert_same_weights(tmp_path / "run", tmp_path / "waiting")


@pytest.mark.parametrize(
    ("before", "loss", "norm", "verdict", "after"),
    [
        (Guard(8, 998, 2), 1, 1, (True, False, False), Guard(8, 999)),
        (Guard(8, 999), 1, 1, (True, False, False), Guard(16)),
        (Guard(8, 5), 1, np.inf, (False, True, True), Guard(4, halted=1)),
        (Guard(1, 5), 1, np.inf, (False, False, False), Guard(1, 5, 1)),
        (Guard(8, 5, 2), np.nan, np.nan, (False, False, True), Guard(8, 5, 3, halted=1)),
        (Guard(8, 5, halted=1), 1, 1, (False, False, False), Guard(8, 5, halted=1)),
    ],
)
def test_the_device_keeps_the_loss_scale_and_counts_bad_updates(before, loss, norm, verdict, after):
    state, tally = Guard(*tf.constant(before, tf.float32)), Tally.of(tf.constant([1, 0, loss], tf.float32))
    found = judge(
        state, tally, tf.constant(norm, tf.float32), tf.constant(True), scales_loss=True, most_bad=3
    )
    assert (tuple(map(bool, found[0])), Guard(*map(float, found[1]))) == (verdict, after)
