import json

import numpy as np
import pytest
import tensorflow as tf

from asrkit.data import TrainingData
from asrkit.errors import DataError, DeviceError, TrainingError
from asrkit.run import Progress
from asrkit.scoring import Hypothesis
from asrkit.training import Callback, TrainStep, _preflight
from asrkit.training._warnings import collapsed_output, flat_loss
from tests.runs import TEXTS, logged, newest_checkpoint, read_lines, run, stored_weights, write_config


def spoil_batches(monkeypatch, spoil):
    collate = TrainingData._collate
    monkeypatch.setattr(TrainingData, "_collate", lambda *arguments: spoil(collate(*arguments)))


def test_non_finite_updates_are_skipped_named_and_saved_and_then_end_the_run(stopped, monkeypatch):
    def spoil(batch):
        batch.audio[0, 0] = np.nan
        return batch

    spoil_batches(monkeypatch, spoil)
    with logged() as messages, pytest.raises(TrainingError, match="3 updates in a row were not finite"):
        stopped.resume("train.max_steps=20", "train.max_bad_updates=3", "train.eval_every=100")
    skips = [message for message in messages if message.startswith("Skipped update")]
    assert len(skips) == 3 and "At fault: train-" in skips[0]
    assert np.isnan(np.load(stopped.run_dir / "bad_batches" / "step-00000005.npz")["audio"][0, 0])
    assert newest_checkpoint(stopped.run_dir).name == "step-00000004"
    assert json.loads((stopped.run_dir / "status.json").read_text())["state"] == "failed"


def test_a_bad_label_ends_the_run_at_once_and_names_the_utterance(stopped, monkeypatch):
    def spoil(batch):
        batch.labels[0, 0] = 99
        return batch

    spoil_batches(monkeypatch, spoil)
    with pytest.raises(TrainingError, match=r"Update 5 .*train-\d+ \(a label is the blank, or outside"):
        stopped.resume()


def run_out_of_memory(monkeypatch, when):
    accumulate = TrainStep.accumulate

    def limited(updater, micro_batches, clock):
        if when(len(micro_batches[0][0].weights), clock.step):
            raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
        return accumulate(updater, micro_batches, clock)

    monkeypatch.setattr(TrainStep, "accumulate", limited)


def test_running_out_of_memory_splits_finer_and_learns_the_same(tmp_path, monkeypatch):
    config = write_config(tmp_path)
    settings = "model.dropout=0", "optimizer.name=sgd", "train.batch_seconds=4", "data.dev=[]"
    run(config, *settings, f"run_dir={tmp_path / 'roomy'}")
    run_out_of_memory(monkeypatch, lambda rows, step: rows > (2 if step == 1 else 5))
    with logged() as messages:
        run(config, *settings)
    warnings = [number for number, message in enumerate(messages) if message.startswith("Out of memory")]
    first_step = next(number for number, message in enumerate(messages) if message.startswith("step 1/"))
    assert warnings[0] < first_step < warnings[-1]  # In the preflight, and again in the second update.
    for name, expected in stored_weights(tmp_path / "roomy" / "model").items():
        np.testing.assert_allclose(stored_weights(tmp_path / "run" / "model")[name], expected, atol=1e-5)


def test_an_utterance_that_never_fits_is_named_before_the_first_update(tmp_path, monkeypatch):
    run_out_of_memory(monkeypatch, lambda rows, step: True)
    monkeypatch.setattr(_preflight, "available_host_bytes", lambda: 1)
    with (
        logged() as messages,
        pytest.raises(DeviceError, match=r"one utterance per device.*data\.max_seconds"),
    ):
        run(write_config(tmp_path))
    assert not any("splitting" in message for message in messages)  # The estimate had split it already.
    assert read_lines(tmp_path / "run" / "metrics.jsonl") == []


def test_targets_that_are_too_long_are_listed_and_too_many_stop_the_run(tmp_path):
    config = write_config(tmp_path, [*TEXTS, "abcdeabc", "a" + "z" * 4])
    with pytest.raises(DataError, match=r"(?s)2 of 14.*data\.max_skipped_share.*skipped\.jsonl"):
        run(config, "data.max_target_length=6")
    reasons = {row["id"]: row["reason"] for row in read_lines(tmp_path / "run" / "skipped.jsonl")}
    assert reasons.keys() == {"train-12", "train-13"}
    assert "max_target_length" in reasons["train-12"] and "than CTC has frames for" in reasons["train-13"]


def test_warnings_come_before_the_first_update_and_callbacks_can_stop_the_run(tmp_path):
    class Impatient(Callback):
        def on_start(self, run):
            self.events, self.said = ["start"], "\n".join(messages)

        def on_update(self, run, metrics):
            self.events.append(run.step)
            run.should_stop = run.step == 2

        def on_evaluation(self, run, metrics):
            self.events.append(min(metrics["dev_wer"], metrics["dev_wer_averaged"]) == run.best_score)

        def on_end(self, run):
            self.events.append("end")

    config, callback = write_config(tmp_path), Impatient()
    with logged() as messages:
        overrides = "optimizer.warmup_steps=3", "train.profile=[2, 2]"
        run(config, *overrides, callbacks=[callback])
    assert callback.events == ["start", 1, 2, True, "end"]
    assert "the warm-up takes most of the run's 4 updates" in callback.said
    assert any((tmp_path / "run" / "tensorboard").glob("plugins/profile/*/*.xplane.pb"))


def test_a_dev_corpus_that_is_the_training_corpus_stops_the_run(tmp_path):
    with pytest.raises(DataError, match=r"(?s)12 of 12.*also in dev"):
        run(write_config(tmp_path), f"data.dev={tmp_path / 'train.jsonl'}")


def test_a_run_that_does_not_improve_stops_early_and_stays_stopped(tmp_path):
    config = write_config(tmp_path)
    settings = (
        "optimizer.lr=1e-12",
        "train.max_steps=50",
        "train.eval_every=1",
        "train.patience=2",
        "train.metric=cer",
    )
    assert run(config, *settings).step == 3
    with logged() as messages:
        assert run(config, *settings).step == 3
    assert "raise train.max_steps and train.patience" in "\n".join(messages)


def test_a_flat_loss_is_reported_with_its_values():
    flat, falling = Progress(step=200), Progress(step=200)
    for step in range(200):
        flat.add({"loss": 3.0})
        falling.add({"loss": 3.0 - step / 200})
    assert "began at 3.000, and is 3.000 after 200 updates" in flat_loss(flat, 50)
    assert flat_loss(falling, 50) is None


def test_empty_and_identical_transcripts_are_reported_with_their_shares():
    def verdict(references, texts):
        return collapsed_output([Hypothesis("", *pair) for pair in zip(references, texts, strict=True)])

    assert "75% of the dev transcripts are empty" in verdict("abcd", ["", "", "", "d"])
    assert "100% are identical ('the')" in verdict("abcd", ["the"] * 4)
    assert verdict("abcd", "abxd") is None and verdict("aaab", "aaaa") is None
