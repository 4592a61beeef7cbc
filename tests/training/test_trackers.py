"""The loggers, against the real packages, with no server."""

import sys

import pytest

from asrkit.errors import ConfigError
from tests.runs import read_lines, run, write_config


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    settings = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    settings |= {f"WANDB_{kind}_DIR": str(tmp_path / "wandb") for kind in ("CACHE", "CONFIG", "DATA")}
    settings |= {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_ALLOW_FILE_STORE": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)


def test_both_trackers_get_every_line_and_a_resume_continues_their_entries(tmp_path):
    import mlflow
    import wandb

    uri, run_dir = (tmp_path / "mlruns").as_uri(), tmp_path / "run"
    # W&B's probes of the machine are switched off, so that it calls nobody.
    quiet = {
        "x_disable_machine_info": True,
        "x_disable_meta": True,
        "x_disable_stats": True,
        "console": "off",
    }
    callbacks = [
        {"path": "wandb", "options": {"settings": quiet}},
        {"path": "mlflow", "options": {"tracking_uri": uri}},
    ]
    config = write_config(tmp_path, callbacks=callbacks)
    try:
        run(config, "train.max_steps=2")
        run(config)
    finally:
        wandb.teardown()

    client = mlflow.MlflowClient(uri)
    (entry,) = client.search_runs([client.get_experiment_by_name("asrkit").experiment_id])
    assert entry.info.status == "FINISHED" and entry.data.params["optimizer.lr"] == "0.01"
    for name in "loss", "dev_wer":
        points = sorted(
            (each.step, each.value) for each in client.get_metric_history(entry.info.run_id, name)
        )
        assert points == [(row["step"], row[name]) for row in read_lines(run_dir / "metrics.jsonl", name)]

    files = list(run_dir.glob("wandb/offline-run-*/run-*.wandb"))
    assert len(files) == 2 and len({file.name for file in files}) == 1
    written = b"".join(file.read_bytes() for file in files)
    assert all(repr(row["loss"]).encode() in written for row in read_lines(run_dir / "metrics.jsonl", "loss"))


def test_a_tracker_that_is_not_installed_is_named_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(ConfigError, match=r"mlflow cannot be imported.*pip install"):
        run(write_config(tmp_path), "callbacks=[mlflow]")
