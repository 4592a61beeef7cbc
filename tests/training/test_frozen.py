"""Frozen and adapted weights cost no gradient, no kept activation, and one copy on the disk."""

import shutil
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from asrkit.errors import ConfigError, RunError
from asrkit.run import Checkpoints
from asrkit.store import load_model, weight_values
from asrkit.training import Callback
from tests.runs import TEXTS, run, write_config
from tests.updates import make_updater


def calls(updater):
    """The compiled block programs of an update, in order."""
    operations = updater.accumulate_graph(True).graph.get_operations()
    names = [op.get_attr("f").name for op in operations if op.type.endswith("PartitionedCall")]
    return [
        kind for name in names for kind in ("inference", "forward", "backward") if f"block_{kind}" in name
    ]


@pytest.mark.parametrize(
    ("freeze", "expected"),
    [
        (["encoder/subsampling", "encoder/block_0"], ["inference", "forward", "backward"]),
        (["encoder/block_0"], ["forward", "forward", "backward", "backward"]),
    ],
)
def test_a_frozen_block_keeps_nothing_unless_a_gradient_must_pass_through_it(freeze, expected):
    with make_updater("conformer", "ctc", finetune={"freeze": freeze}, train={"xla": True}) as updater:
        assert calls(updater) == expected


def test_lora_forms_no_tensor_of_an_adapted_kernels_shape():
    finetune = {"lora": {"rank": 2, "targets": ["*attention/input/kernel"]}}
    with make_updater("transformer", "ctc", finetune=finetune) as updater:
        products = [op for op in updater.accumulate_graph(True).graph.get_operations() if op.type == "MatMul"]
    shapes = {tuple(op.outputs[0].shape) for op in products}
    assert (2, 48) in shapes and (16, 48) not in shapes


def test_checkpoints_share_what_is_frozen_and_each_is_a_whole_model(unbroken, tmp_path):
    finetune = {"lora": {"rank": 1}}
    config = write_config(
        tmp_path, model={}, tokenizer={}, init_from=str(unbroken.run_dir), finetune=finetune
    )
    run(config, "data.dev=[]", "train.max_steps=2")
    trained = run(config, "data.dev=[]").model
    first, last = sorted((tmp_path / "run" / "checkpoints").iterdir())
    for name in "frozen.safetensors", "unmerged.safetensors":
        assert (first / name).samefile(last / name)
    assert not any(
        "feed_forward" in name for name in safetensors.numpy.load_file(last / "weights.safetensors")
    )
    shutil.rmtree(first)
    np.testing.assert_equal(weight_values(load_model(last)[0]), weight_values(trained))
    assert not (tmp_path / "run" / "model" / "frozen.safetensors").exists()


def test_training_goes_on_while_a_checkpoint_is_written_and_does_not_change_it(
    stopped, unbroken, monkeypatch
):
    save, trained_on, weights = Checkpoints.save, threading.Event(), {}

    def slow_save(*arguments):
        assert trained_on.wait(60)
        save(*arguments)

    class Watching(Callback):
        def on_update(self, run, metrics):
            weights[run.step] = weight_values(run.model)
            if run.step == 6:
                trained_on.set()

    monkeypatch.setattr(Checkpoints, "save", slow_save)
    stopped.resume("train.checkpoint_every=1", callbacks=[Watching()])
    np.testing.assert_equal(
        weight_values(load_model(stopped.run_dir / "checkpoints/step-00000005")[0]), weights[5]
    )
    assert not np.array_equal(weights[5]["ctc/output/bias"], weights[6]["ctc/output/bias"])


NOTHING_DRAWN = "model.dropout=0", "augment={frequency_masks: 0, time_masks: 0, speeds: [0.9, 1.0]}"
FRONT = "model.encoder.layers=2", "finetune.freeze=[encoder/subsampling, encoder/block_0]", "data.dev=[]"


def test_a_cached_front_learns_the_same_runs_once_and_resumes_exactly(tmp_path):
    config, settings = write_config(tmp_path), [*NOTHING_DRAWN, *FRONT, "train.max_steps=12", "devices=cpu:2"]
    plain = weight_values(run(config, *settings, f"run_dir={tmp_path / 'plain'}").model)
    settings.append("finetune.cache_frozen=true")
    cached = weight_values(run(config, *settings).model)
    for name, value in plain.items():
        if (
            "attention/input/bias" not in name
        ):  # The keys' bias has no gradient but rounding, which Adam scales up.
            np.testing.assert_allclose(cached[name], value, atol=2e-3, err_msg=name)
    assert not (tmp_path / "run" / "frozen_outputs").exists()

    class Stop(Callback):
        def on_update(self, run, metrics):
            run.should_stop = run.step == 9

    settings.append(f"run_dir={tmp_path / 'stopped'}")
    run(config, *settings, callbacks=[Stop()])
    files = list((tmp_path / "stopped" / "frozen_outputs").iterdir())
    assert len(TEXTS) < len(files) <= 2 * len(TEXTS) + 1  # At two speeds, and the filler.
    spoiled = shutil.copytree(tmp_path / "stopped", tmp_path / "spoiled")
    np.testing.assert_equal(weight_values(run(config, *settings).model), cached)

    for file in (
        spoiled / "frozen_outputs"
    ).iterdir():  # Which shows that the files are what is learned from.
        file.write_bytes(bytes(file.stat().st_size))
    other = weight_values(run(config, *settings, f"run_dir={spoiled}").model)
    assert not np.allclose(other["ctc/output/kernel"], cached["ctc/output/kernel"], atol=2e-3)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("augment.time_warp=5", "time_warp changes the output"),
        ("augment.time_masks=1", "augment.time_masks=0"),
        ("finetune.freeze_steps=2", "freeze_steps changes the output"),
        ("finetune.freeze=[encoder/block_0]", "begins with no frozen"),
    ],
)
def test_a_front_whose_output_would_change_is_not_cached(tmp_path, override, message):
    with pytest.raises(ConfigError, match=message):
        run(write_config(tmp_path), *NOTHING_DRAWN, *FRONT, "finetune.cache_frozen=true", override)


def test_a_disk_that_cannot_hold_the_outputs_is_named_before_the_first_update(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr("asrkit.training._frozen_front.shutil", SimpleNamespace(disk_usage=lambda _: usage))
    with pytest.raises(RunError, match=r"cache_frozen needs .* has room for"):
        run(write_config(tmp_path), *NOTHING_DRAWN, *FRONT, "finetune.cache_frozen=true")
