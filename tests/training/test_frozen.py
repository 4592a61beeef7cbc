"""Frozen and adapted weights cost no gradient, no kept activation, and one copy on the disk."""

import shutil
import threading

import numpy as np
import pytest
import safetensors.numpy

from asrkit.store import load_model, weight_values
from asrkit.training import Callback
from asrkit.training._checkpoints import Checkpoints
from tests.runs import run, write_config
from tests.updates import make_updater

pytestmark = pytest.mark.slow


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
