"""The run folder tells the truth, and loses nothing."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asrkit.config import load_config
from asrkit.corpora import read_corpus
from asrkit.data import Batch
from asrkit.errors import RunError
from asrkit.plan import _from_scratch
from asrkit.store import load_model, save_model
from asrkit.training import Callback, train
from tests.runs import TEXTS, logged, read_lines, run, stored_weights, write_config, write_corpus


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def held(run_dir):
    return json.loads((run_dir / "model" / "run.json").read_text())


def damage(file):
    file.write_bytes(file.read_bytes()[:-1] + b"?")


def assert_same_model(one, other):
    np.testing.assert_equal(stored_weights(one / "model"), stored_weights(other / "model"))


def test_a_finished_run_refuses_another_rate_and_keeps_its_settings(finished):
    before = (finished.run_dir / "config.yaml").read_text()
    with pytest.raises(RunError, match=r"has finished.*optimizer\.lr: 0\.01 -> 0\.5.*raise train\.max_steps"):
        finished.resume("optimizer.lr=0.5")
    assert (finished.run_dir / "config.yaml").read_text() == before


def test_a_change_is_recorded_with_its_step_and_no_later_default_changes_a_run(stopped, monkeypatch):
    monkeypatch.setattr(_from_scratch, "_regularisation", None)
    before = load_config(stopped.run_dir / "config.yaml")
    stopped.resume("optimizer.lr=0.5", "train.max_steps=5")
    after = train(None, [f"run_dir={stopped.run_dir}", f"data.train={before.data.train[0].path}"]).config
    assert (after.optimizer.lr, after.augment, after.train.max_steps) == (0.5, before.augment, 5)
    assert "# Until step 4, optimizer.lr was 0.01.\n" in (stopped.run_dir / "config.yaml").read_text()
    plan = json.loads((stopped.run_dir / "plan.json").read_text())
    assert plan["changes"][0] == {"at_step": 4, "key": "optimizer.lr", "old": 0.01, "new": 0.5}
    assert "augment.time_masks" not in plan["stated"]
    assert any("augment.time_masks" in choice["settings"] for choice in plan["choices"])


def test_edits_in_the_model_stay_and_are_kept_when_a_better_one_comes(finished):
    settings = finished.run_dir / "model" / "model.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"longest_seconds": 9.0}))
    before = files(finished.run_dir / "model")
    finished.resume()
    assert files(finished.run_dir / "model") == before

    (finished.run_dir / "model" / "weights.safetensors").unlink()
    finished.resume()
    assert (finished.run_dir / "kept-from-model" / "model.json").read_bytes() == before[settings]


@pytest.mark.parametrize("fault", ["lost", "damaged"])
def test_a_lost_or_damaged_model_is_refilled_from_the_best_checkpoint(stopped, fault):
    with logged() as messages:
        stopped.resume("train.max_steps=4", "train.eval_every=3")
        best = held(stopped.run_dir)["step"]
        sound = stored_weights(stopped.run_dir / "model")
        if fault == "lost":
            shutil.rmtree(stopped.run_dir / "model")
        else:
            damage(stopped.run_dir / "model" / "weights.safetensors")
        stopped.resume("train.max_steps=4")
    assert (f"{stopped.run_dir / 'model'} is damaged" in "\n".join(messages)) == (fault == "damaged")
    assert held(stopped.run_dir)["step"] == best
    np.testing.assert_equal(stored_weights(stopped.run_dir / "model"), sound)


def set_best(run_dir, checkpoint, step, wer):
    file = run_dir / "checkpoints" / f"step-{checkpoint:08d}" / "checkpoint.json"
    record = json.loads(file.read_text())
    record["progress"] |= {
        "best_step": step,
        "best_scores": {"wer": wer, "cer": wer},
        "best_is_averaged": False,
    }
    file.write_text(json.dumps(record))


def test_the_best_weights_come_back_from_an_earlier_checkpoint_or_their_loss_is_named(finished):
    checkpoints = finished.run_dir / "checkpoints"
    set_best(finished.run_dir, 6, step=3, wer=0.0)
    shutil.rmtree(finished.run_dir / "model")
    finished.resume()
    np.testing.assert_equal(*map(stored_weights, (finished.run_dir / "model", checkpoints / "step-00000003")))

    shutil.rmtree(finished.run_dir / "model")
    shutil.rmtree(checkpoints / "step-00000003")
    with logged() as messages:
        finished.resume()
    assert "is lost, and so is its checkpoint, from step 3" in "\n".join(messages)
    assert held(finished.run_dir)["step"] == 6


def test_a_damaged_newest_checkpoint_does_not_cost_a_sound_model(finished, unbroken):
    record = held(finished.run_dir) | {"step": 6, "scores": {"wer": 0.0, "cer": 0.0}}
    (finished.run_dir / "model" / "run.json").write_text(json.dumps(record))
    for step in 4, 6:
        damage(finished.run_dir / "checkpoints" / f"step-{step:08d}" / "training.safetensors")
    with logged() as messages:
        finished.resume("train.max_steps=4")
    assert_same_model(finished.run_dir, unbroken.run_dir)
    assert "Dev WER: 0.00% (step 6)" in "\n".join(messages)


def test_nor_one_of_a_release_that_did_not_say_which_step_it_is_from(finished, unbroken):
    (finished.run_dir / "model" / "run.json").unlink()
    set_best(finished.run_dir, 3, step=3, wer=0.0)
    for step in 4, 6:
        damage(finished.run_dir / "checkpoints" / f"step-{step:08d}" / "training.safetensors")
    finished.resume("train.max_steps=3")
    assert_same_model(finished.run_dir, unbroken.run_dir)


def test_a_step_that_is_taken_again_with_another_rate_replaces_its_model(tmp_path):
    config = write_config(tmp_path)
    run(config, "data.dev=[]")
    shutil.rmtree(tmp_path / "run" / "checkpoints" / "step-00000004")
    run(config, "data.dev=[]", "optimizer.lr=0.1")
    np.testing.assert_equal(
        *map(stored_weights, (tmp_path / "run/model", tmp_path / "run/checkpoints/step-00000004"))
    )


def test_a_model_that_is_a_link_is_written_where_it_points(stopped, unbroken, tmp_path):
    shutil.rmtree(stopped.run_dir / "model")
    (tmp_path / "large disk").mkdir()
    (stopped.run_dir / "model").symlink_to(tmp_path / "large disk")
    stopped.resume()
    assert (stopped.run_dir / "model").is_symlink()
    assert_same_model(stopped.run_dir, unbroken.run_dir)


def test_a_model_folder_cannot_be_the_run_folder(unbroken, tmp_path):
    folder = shutil.copytree(unbroken.run_dir / "model", tmp_path / "m")
    before = files(folder)
    with pytest.raises(RunError, match="is a model folder"):
        run(unbroken.config, f"run_dir={folder}", f"init_from={folder}")
    assert files(folder) == before


@pytest.mark.parametrize("name", ["metrics.jsonl", "dev_at_best.jsonl", "checkpoints/step-100/mine.pt"])
def test_no_folder_or_lock_of_someone_elses_turns_the_guard_off(unbroken, tmp_path, name):
    (tmp_path / "checkpoints" / "step-100" if "/" in name else tmp_path / "checkpoints").mkdir(parents=True)
    for file in tmp_path / name, tmp_path / ".lock":
        file.write_text("mine")
    with pytest.raises(RunError, match="holds no run, but has a"):
        run(unbroken.config, f"run_dir={tmp_path}")
    assert set(files(tmp_path).values()) == {b"mine"}


def test_a_base_model_is_known_by_its_weights(unbroken, tmp_path):
    start = shutil.copytree(unbroken.run_dir / "model", tmp_path / "start")
    config = write_config(tmp_path, model={}, tokenizer={}, init_from=str(start))
    run(config, "train.max_steps=1")
    renamed = start.rename(tmp_path / "renamed")
    assert run(config, "train.max_steps=1", f"init_from={renamed}").step == 1
    assert run(config, "train.max_steps=1").step == 1  # It is gone, and not needed.

    model, tokenizer = load_model(renamed)
    model.named_weights()["ctc/output/bias"].assign(np.ones(tokenizer.vocab_size))
    save_model(model, tokenizer, start)
    with pytest.raises(RunError, match=r"(?s)different run.*init_from.*weights have changed"):
        run(config, "train.max_steps=2")


def test_a_run_goes_on_from_its_own_shards_without_its_audio_but_not_with_other_texts(tmp_path):
    (tmp_path / "disk").mkdir()
    config, run_dir = write_config(tmp_path / "disk"), f"run_dir={tmp_path / 'run'}"
    config = shutil.copy(config, tmp_path)
    run(config, run_dir, "train.max_steps=1")
    write_corpus(tmp_path / "disk", "train", ["b", *TEXTS[1:]])
    with pytest.raises(RunError, match=r"(?s)different run.*data\.train"):
        run(config, run_dir, "train.max_steps=1")

    write_corpus(tmp_path / "disk", "train", TEXTS)
    for file in (tmp_path / "disk").glob("*.wav"):
        file.unlink()
    assert run(config, run_dir, "train.max_steps=1").step == 1
    shutil.rmtree(tmp_path / "disk")
    assert run(config, run_dir, "train.max_steps=2").step == 2


def test_a_run_can_be_diagnosed_from_its_folder(unbroken):
    line = read_lines(unbroken.run_dir / "metrics.jsonl", "loss")[-1]
    assert line["update_seconds"] > 0 and 0 <= line["data_wait_share"] < 1 and line["peak_memory_bytes"] > 1e8
    weights = stored_weights(unbroken.run_dir / "checkpoints" / "step-00000006")
    after = np.sqrt(sum(np.sum(x**2) for name, x in weights.items() if name.startswith("ctc/output/")))
    assert abs(after - line["weight_norm/ctc/output"]) <= line["update_norm/ctc/output"] < after
    assert line["gradient_norm/encoder/block_0"] > 0
    said = (unbroken.run_dir / "asrkit.log").read_text()
    assert all(message in said for message in unbroken.messages)


def test_dev_loss_is_the_mean_over_the_labels_of_dev(unbroken):
    model, tokenizer = load_model(unbroken.run_dir / "checkpoints" / "step-00000006")
    loss = targets = 0
    for utterance in read_corpus(unbroken.run.config.data.dev[0].path):
        audio, labels = utterance.load(16000), tokenizer.encode(utterance.text)
        fields = audio[None], [len(audio)], [labels], [len(labels)], [1.0], np.int64([0]), np.int64([0])
        loss += float(model(Batch(*map(tf.constant, fields)))["loss"][0])
        targets += len(labels) + 1
    line = read_lines(unbroken.run_dir / "metrics.jsonl", "dev_loss")[-1]
    assert line["dev_loss"] == pytest.approx(loss / targets, rel=1e-3)


def test_a_callbacks_own_metrics_are_logged(stopped):
    class Adding(Callback):
        def on_update(self, run, metrics):
            metrics["own"] = run.step
            tf.summary.scalar("direct", 1.0)

        def on_evaluation(self, run, metrics):
            metrics["own_score"] = np.float32(0.5)

        def on_log(self, run, metrics):
            metrics["seen"] = "own" in metrics or "own_score" in metrics

    stopped.resume(callbacks=[Adding()])
    update, evaluation = read_lines(stopped.run_dir / "metrics.jsonl")[-2:]
    assert (update["own"], update["seen"], evaluation["own_score"], evaluation["seen"]) == (5.5, 1, 0.5, 1)
    board = EventAccumulator(str(stopped.run_dir / "tensorboard")).Reload()
    assert {"own", "own_score", "direct", "dev_loss", "update_seconds"} <= set(board.Tags()["tensors"])
