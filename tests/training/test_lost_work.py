"""Whatever ends a run saves its work, and a run touches no file that it did not write."""

import html
import json
import logging
import os
import shutil
import signal

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.plugin_util import markdown_to_safe_html

from asrkit._console import _ConsoleHandler, console
from asrkit.config import load_config
from asrkit.errors import DataError, DeviceError, RunError, TrainingError
from asrkit.run._logs import _literal
from asrkit.training import Callback, TrainStep, _validation, train
from asrkit.training._apply import Applier
from tests.runs import (
    curve,
    logged,
    newest_checkpoint,
    run,
    stored_weights,
    write_config,
    write_corpus,
)


class At(Callback):
    def __init__(self, step, act):
        self.step, self.act = step, act

    def on_update(self, run, metrics):
        if run.step == self.step:
            self.act()


def saved_step(run_dir):
    return int(newest_checkpoint(run_dir).name.removeprefix("step-"))


def assert_ends_as_if_unbroken(stopped, unbroken, *overrides):
    with logged() as messages:
        stopped.resume(*overrides)
    assert not any("worst batches" in message for message in messages)  # They have passed on this machine.
    for folder in "checkpoints/step-00000006", "model":
        np.testing.assert_equal(*(stored_weights(each.run_dir / folder) for each in (stopped, unbroken)))
    assert curve(stopped.run_dir) == curve(unbroken.run_dir)


def test_a_hang_up_and_a_signal_in_the_last_evaluation_lose_nothing(stopped, unbroken, monkeypatch):
    with pytest.raises(TrainingError, match="Stopped at step 5, with a checkpoint: received SIGHUP") as stop:
        stopped.resume(callbacks=[At(5, lambda: os.kill(os.getpid(), signal.SIGHUP))])
    assert stop.value.exit_code == 129 and saved_step(stopped.run_dir) == 5

    transcribe = _validation.transcribe_together

    def interrupted(*arguments):
        os.kill(os.getpid(), signal.SIGTERM)
        return transcribe(*arguments)

    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"step 6.*SIGTERM"):
        patch.setattr(_validation, "_UTTERANCES_AT_ONCE", 1)
        patch.setattr(_validation, "transcribe_together", interrupted)
        stopped.resume("train.eval_every=100")
    assert saved_step(stopped.run_dir) == 6
    assert_ends_as_if_unbroken(stopped, unbroken, "train.eval_every=100")


def test_a_closed_pipe_loses_nothing(stopped, unbroken, monkeypatch):
    monkeypatch.setattr(console, "quiet", False)
    with pytest.raises(BrokenPipeError):
        stopped.resume(callbacks=[At(5, console.on_broken_pipe)])
    assert saved_step(stopped.run_dir) == 5 and console.quiet
    assert_ends_as_if_unbroken(stopped, unbroken)


def test_a_deleted_cache_loses_nothing(stopped, tmp_path):
    callback = At(5, lambda: shutil.rmtree(tmp_path / "cache"))
    settings = f"data.cache_dir={tmp_path / 'cache'}", "train.checkpoint_every=100", "train.eval_every=100"
    with pytest.raises(DataError, match="shard-00000"):
        stopped.resume(*settings, "train.max_steps=90", callbacks=[callback])
    assert (
        saved_step(stopped.run_dir) == json.loads((stopped.run_dir / "status.json").read_text())["step"] >= 5
    )


def test_a_step_that_fails_half_way_is_not_taken_again_or_saved(stopped, monkeypatch):
    trace, calls = Applier._trace, []

    def failing(optimizer, *arguments):
        graph = trace(optimizer, *arguments)

        def step_and_fail(*inputs):
            calls.append(graph(*inputs))
            if len(calls) == 2:
                raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")
            return calls[-1]

        return step_and_fail

    monkeypatch.setattr(Applier, "_trace", failing)
    with pytest.raises(DeviceError, match="Out of memory in the optimizer's step"):
        stopped.resume()
    assert len(calls) == 2 and saved_step(stopped.run_dir) == 4


def test_a_workspace_that_cudnn_cannot_get_splits_the_update_and_other_failures_pass(stopped, monkeypatch):
    accumulate = TrainStep.accumulate
    messages = ["CUDNN_STATUS_BAD_PARAM", "Failed to call DoRnnForward with model config: [rnn_mode, ...]"]

    def failing(*arguments):
        if messages:
            raise tf.errors.InternalError(None, None, messages.pop())
        return accumulate(*arguments)

    monkeypatch.setattr(TrainStep, "accumulate", failing)
    with logged() as said, pytest.raises(tf.errors.InternalError, match="BAD_PARAM"):
        stopped.resume()
    assert sum(message.startswith("Out of memory: splitting") for message in said) == 1


def test_the_users_own_files_in_a_run_folder_stay(stopped):
    folder = stopped.run_dir
    files = [
        folder / name for name in ("config.yaml", "model/README.md", "checkpoints/step-00000002/notes.txt")
    ]
    for file in files:
        file.write_text("# mine\n")
    result = stopped.resume("train.keep_checkpoints=1")
    files[-1] = folder / "checkpoints/kept-from-step-00000002/notes.txt"
    assert all(file.read_text() == "# mine\n" for file in files)
    assert load_config(folder / "config.resolved.yaml") == result.config
    assert [path.name for path in folder.glob("checkpoints/step-*")] == ["step-00000006"]


def test_a_folder_with_someone_elses_metrics_is_refused(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "metrics.jsonl").write_text("mine")
    with pytest.raises(RunError, match=r"holds no run, but has a metrics\.jsonl"):
        run(write_config(tmp_path))
    assert [file.read_text() for file in (tmp_path / "run").iterdir()] == ["mine"]


def test_a_moved_project_resumes_where_it_now_lies(unbroken, tmp_path):
    old, new = tmp_path / "old", tmp_path / "elsewhere" / "new"
    shutil.copytree(unbroken.run_dir / "model", old / "start")
    run(write_config(old, model={}, tokenizer={}, init_from=str(old / "start")), "train.max_steps=2")
    new.parent.mkdir()
    old.rename(new)
    moved = train(new / "run" / "config.yaml", ["train.max_steps=3"])
    assert (moved.config.run_dir, moved.config.init_from) == (new / "run", str(new / "start"))
    assert saved_step(new / "run") == 3 and not old.exists()

    # A run_dir that the user has written there is no move.
    settings = new / "run" / "config.yaml"
    settings.write_text(settings.read_text().replace(str(new / "run"), str(tmp_path / "variant")))
    assert load_config(settings).run_dir == tmp_path / "variant"


def test_a_dev_set_with_no_words_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"every transcript of .* is empty"):
        run(write_config(tmp_path), f"data.dev={write_corpus(tmp_path, 'silent', ['', ''])}")


def test_transcripts_stay_text_in_tensorboard_and_the_terminal(capsys):
    text = "**bold** [a](http://localhost) <b>x</b> `y` \x1b[2J"
    shown = markdown_to_safe_html(_literal(text)).removeprefix("<p>").removesuffix("</p>")
    assert "<" not in shown and html.unescape(shown) == text.replace("\x1b", "\\x1b")
    _ConsoleHandler().emit(logging.makeLogRecord({"msg": text, "levelno": logging.INFO}))
    assert capsys.readouterr().err == text.replace("\x1b", "\\x1b") + "\n"
