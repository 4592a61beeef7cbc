"""The short version of benchmarks/kills.py, as users run: with XLA, and its code kept between starts."""

import json
import random
import signal

from asrkit.training import train
from benchmarks import kills
from benchmarks.kills import Trainer, last_step, outcome, saved_step
from tests.training.processes import write_config


def test_a_run_that_is_killed_and_stopped_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path / "user"))
    config, whole, broken = write_config(tmp_path), tmp_path / "whole", tmp_path / "broken"
    config.write_text(config.read_text().replace('"xla": false', '"xla": true'))
    settings = train(config, [f"run_dir={whole}"]).config
    assert settings.train.xla
    assert settings.model.dropout and settings.augment.time_masks and len(settings.augment.speeds) > 1

    chance = random.Random(0)
    for moment in (kills.at_any_moment, kills.amid_a_checkpoint, kills.past_the_end_of_an_epoch):
        with Trainer(broken, "--config", config) as trainer:
            trainer.wait_for_step(last_step(broken) + chance.randint(8, 20))
            trainer.kill_when(moment)

    saved = saved_step(broken)
    with Trainer(broken, "--config", config, "train.checkpoint_every=1000") as trainer:
        trainer.wait_for_step(last_step(broken) + 2)
        trainer.process.terminate()
        trainer.wait(128 + signal.SIGTERM)
        assert "The last run was killed or crashed" in trainer.output
        assert f"Resuming from step {saved}." in trainer.output
        assert f"Stopped at step {last_step(broken)}, with a checkpoint: received SIGTERM" in trainer.output
    assert saved < saved_step(broken) == last_step(broken) < settings.train.max_steps
    assert json.loads((broken / "status.json").read_text())["state"] == "stopped"

    with Trainer(broken, "--config", config) as trainer:
        trainer.wait()
        assert "killed or crashed" not in trainer.output
    expected = outcome(whole)
    assert len(expected) > 50 and expected["metrics"][-1]["step"] == settings.train.max_steps
    assert outcome(broken) == expected
    assert not list(broken.rglob("*.partial"))
    assert list((tmp_path / "user").glob("compiled/*/*.pb"))
