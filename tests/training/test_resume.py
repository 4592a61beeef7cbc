import errno
import json
import shutil

import numpy as np
import pytest

from asrkit.config import load_config
from asrkit.errors import RunError
from asrkit.run import _checkpoints
from asrkit.store import load_model
from tests.runs import TEXTS, curve, logged, newest_checkpoint, read_lines, stored_weights, write_corpus

pytestmark = pytest.mark.grappler


@pytest.mark.essential
def test_a_run_folder_holds_what_the_manual_says(unbroken):
    folder = unbroken.run_dir
    assert load_config(folder / "config.yaml") == unbroken.run.config
    assert [row["step"] for row in read_lines(folder / "metrics.jsonl", "loss")] == [3, 6]
    assert [row["step"] for row in read_lines(folder / "metrics.jsonl", "dev_wer")] == [3, 6]
    assert curve(folder)[-2]["epoch"] == 1
    assert json.loads((folder / "status.json").read_text())["state"] == "finished"
    assert read_lines(folder / "skipped.jsonl") == [] and any((folder / "tensorboard").glob("events.*"))
    assert load_model(folder)[1].pieces == unbroken.run.tokenizer.pieces
    summary = "\n".join(unbroken.messages)
    for words in (
        "CPU, float32",
        "parameters",
        "hours",
        "updates per epoch",
        "padding",
        "audio s/s",
        "heard:",
    ):
        assert words in summary


@pytest.mark.essential
def test_a_damaged_checkpoint_is_reported_and_the_one_before_gives_the_same_run(unbroken, stopped):
    damaged = newest_checkpoint(stopped.run_dir) / "training.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    with (stopped.run_dir / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7, "lo')
    with logged() as messages:
        stopped.resume()
    assert "step-00000004 is damaged: training.safetensors fails its checksum" in "\n".join(messages)
    assert curve(stopped.run_dir) == curve(unbroken.run_dir)
    for folder in ("checkpoints/step-00000006", "model"):
        np.testing.assert_equal(
            stored_weights(stopped.run_dir / folder), stored_weights(unbroken.run_dir / folder)
        )


def test_a_resume_on_other_devices_goes_on_from_the_same_state(unbroken, stopped):
    with logged() as messages:
        stopped.resume(
            "devices=cpu:2", "train.accumulation_steps=2", "train.max_steps=8", "train.keep_checkpoints=2"
        )
    assert "train.max_steps: 6 -> 8" in "\n".join(messages)
    losses = [read_lines(folder / "metrics.jsonl", "loss") for folder in (stopped.run_dir, unbroken.run_dir)]
    assert [row["step"] for row in losses[0]] == [3, 6, 8]
    assert losses[0][1]["loss"] == pytest.approx(losses[1][1]["loss"], rel=0.1)  # Dropout masks differ.
    assert sorted(path.name for path in (stopped.run_dir / "checkpoints").iterdir()) == [
        "step-00000006",
        "step-00000008",
    ]


def test_a_finished_run_is_left_as_it_is(unbroken, stopped):
    with logged() as messages:
        assert stopped.resume("train.max_steps=3").step == 4
    assert "has finished, at step 4" in "\n".join(messages)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("model.encoder.dim=32", "model.encoder.dim: 16 -> 32"),
        ("tokenizer.case=upper", "tokenizer.case: keep -> upper"),
        ("data.train=OTHER", "data.train: 12 utterances"),
    ],
)
def test_a_different_run_is_refused_with_the_keys_and_the_ways_on(stopped, tmp_path, change, named):
    before = (stopped.run_dir / "config.yaml").read_text()
    with pytest.raises(RunError, match=r"(?s)different run.*new run_dir.*init_from") as refusal:
        stopped.resume(change.replace("OTHER", str(write_corpus(tmp_path, "train", TEXTS[:-1]))))
    assert named in str(refusal.value)
    assert (stopped.run_dir / "config.yaml").read_text() == before


def test_a_moved_corpus_is_the_same_corpus(stopped, tmp_path):
    assert (
        stopped.resume(f"data.train={write_corpus(tmp_path, 'train', TEXTS)}", "train.max_steps=3").step == 4
    )


def test_a_model_with_no_checkpoint_is_not_overwritten(stopped):
    shutil.rmtree(stopped.run_dir / "checkpoints")
    with pytest.raises(RunError, match="holds a model but no checkpoint"):
        stopped.resume()


def test_checkpoints_that_are_all_damaged_or_too_new_are_refused(stopped):
    for record in (stopped.run_dir / "checkpoints").glob("*/checkpoint.json"):
        record.write_text("{")
    with pytest.raises(RunError, match=r"Every checkpoint .* is damaged"):
        stopped.resume()
    (newest_checkpoint(stopped.run_dir) / "checkpoint.json").write_text('{"version": 4}')
    with pytest.raises(RunError, match=r"format version 4.*Upgrade"):
        stopped.resume()


def test_a_full_disk_loses_nothing_already_saved(stopped, monkeypatch):
    def fill_the_disk(path, arrays):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(_checkpoints, "write_arrays", fill_the_disk)
    before = sorted((stopped.run_dir / "checkpoints").iterdir())
    with pytest.raises(RunError, match=r"No space left on device\. Earlier checkpoints are intact"):
        stopped.resume("train.keep_checkpoints=2")
    assert sorted((stopped.run_dir / "checkpoints").iterdir()) == before
    assert _checkpoints.Checkpoints(stopped.run_dir).newest() == before[-1]
