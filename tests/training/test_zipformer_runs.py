"""Zipformer, ScaledAdam, Eden and CR-CTC together, in the trainer."""

import json

import numpy as np

from asrkit.store import load_model, weight_values
from asrkit.training import Callback
from tests import tiny
from tests.runs import curve, run, write_config


def test_a_stopped_run_resumes_exactly_and_its_model_does_not_warm_up_again(tmp_path):
    encoder = tiny.ENCODERS["causal_zipformer"] | {"warmup_steps": 8}
    model = {"frontend": {"mels": 16}, "encoder": encoder, "ctc": {"consistency_weight": 0.2}}
    config, settings = (
        write_config(tmp_path, model=model, optimizer={}),
        ["train.max_steps=14", "data.dev=[]"],
    )
    unbroken = run(config, *settings, f"run_dir={tmp_path / 'unbroken'}")
    assert (unbroken.config.optimizer.name, unbroken.config.augment.time_warp) == ("scaled_adam", 80)

    class Stop(Callback):
        def on_update(self, run, metrics):
            run.should_stop = run.step == 6

    run(config, *settings, callbacks=[Stop()])
    np.testing.assert_equal(weight_values(run(config, *settings).model), weight_values(unbroken.model))
    assert curve(tmp_path / "run") == curve(tmp_path / "unbroken")
    assert (
        json.loads((tmp_path / "run/model/model.json").read_text())["model"]["encoder"]["warmup_steps"] == 8
    )
    assert load_model(tmp_path / "run")[0].encoder.warmup_steps == 0
