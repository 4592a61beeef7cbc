"""cuDNN's attention is used only where its check passes. A stand-in takes the kernel's place on a CPU."""

import re
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from asrkit.config import Config
from asrkit.layers import AttentionKind, Clock
from asrkit.layers._tuned import fused_attention
from asrkit.models import build_model
from asrkit.run import Progress
from asrkit.runtime import audit, can_audit
from asrkit.training import _attention_choice, _attention_trial
from asrkit.training._gradients import Sizes
from tests import tiny
from tests.runs import logged
from tests.training import stand_in_kernel
from tests.updates import make_runtime, make_updater

TRAIN = {"xla": True, "precision": "bfloat16"}
KINDS = [AttentionKind(2, 8, "bias"), AttentionKind(2, 8, "mask")]


def model():
    keras.utils.set_random_seed(0)
    return build_model(tiny.spec("causal", "transformer"), precision="bfloat16")


@pytest.fixture(scope="module")
def updater():
    with make_updater("transformer", "ctc", target="gpu", train=TRAIN) as updater:
        yield updater


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(fused_attention, "forward", stand_in_kernel.forward)
    monkeypatch.setattr(fused_attention, "backward", stand_in_kernel.backward)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ASRKIT_CACHE", str(tmp_path))


def choose(updater, progress=None, **train):
    config = Config(run_dir=Path(), data={"train": "unused"}, train=TRAIN | train)
    with make_runtime(target="gpu") as runtime, logged() as messages:
        _attention_choice.choose_attention(updater, runtime, config, [(4, 12000)], progress or Progress())
    return "\n".join(messages)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("wrong", "its key's gradient is off the plain form's by 20%"),
        ("error", "it fails: .*cudnn.fmha"),
        ("crash", "it crashed its check with SIGABRT"),
    ],
)
def test_a_planted_fault_leaves_the_plain_form_and_is_named_and_remembered(
    updater, monkeypatch, fault, reason
):
    monkeypatch.setattr(_attention_choice, "_COMMAND", [sys.executable, stand_in_kernel.__file__, fault])
    checking, verdict = choose(updater).splitlines()
    assert checking.startswith("Checking") and not updater.accumulator.fused_attention
    assert re.match(
        rf"Attention \(2 heads of 8, masked\) runs in its plain form, not cuDNN's: {reason}", verdict
    )
    assert choose(updater) == verdict


@pytest.mark.parametrize(
    ("answer", "said", "trials"),
    [
        ({"speedup": 1.5, "lasting": True}, "fused form, which gives the same and is 1.50× as fast", 1),
        ({"speedup": 1.0, "lasting": True}, "plain form: cuDNN's is 1.00× as fast", 1),
        ({"fault": "its check ran out of memory", "lasting": False}, "ran out of memory", 2),
    ],
)
def test_only_a_faster_kernel_is_chosen_and_only_a_lasting_answer_kept(
    updater, monkeypatch, answer, said, trials
):
    jobs = []
    monkeypatch.setattr(_attention_choice, "_run_trial", lambda job: jobs.append(job) or answer)
    assert choose(updater, fused_attention=False) == ""
    assert said in choose(updater) and said in choose(updater) and len(jobs) == trials
    assert jobs[0]["shapes"] == [[4, 19]]
    assert updater.accumulator.fused_attention == ({KINDS[1]} if "fused" in said else set())


@pytest.mark.parametrize("speedups", [(1.1, 1.0), (1.0, 1.1)])
def test_a_resumed_run_keeps_its_form_whatever_a_new_timing_says(updater, monkeypatch, speedups):
    progress = Progress()
    for speedup in speedups:
        monkeypatch.setattr(_attention_choice, "_kept_answer", lambda *_, found=speedup: {"speedup": found})
        assert ("fused form" in choose(updater, progress)) == (speedups[0] > 1)
    monkeypatch.setattr(_attention_choice, "_kept_answer", lambda *_: {"fault": "it is wrong here"})
    assert "plain form" in choose(updater, progress) and not updater.accumulator.fused_attention


@pytest.mark.parametrize("extra", ["none", "mask", "bias"])
def test_a_right_kernel_passes_the_check(stand_in, extra):
    assert _attention_trial.try_kind(AttentionKind(1, 16, extra), [[3, 11]])["speedup"] > 0


def test_a_kernel_that_lets_padding_in_fails_the_check(stand_in, monkeypatch):
    def leaky(query, key, value, bias):
        y, statistics = stand_in_kernel.forward(query, key, value, bias)
        return [y + 3e-4 * value[:, :, 9:10], statistics]

    monkeypatch.setattr(fused_attention, "forward", leaky)
    assert (
        _attention_trial.try_kind(AttentionKind(3, 16, "mask"), [[3, 11]])["fault"]
        == "padding changes its output"
    )


def test_an_update_learns_the_same_in_both_forms_whatever_the_padding_holds(stand_in):
    batch, spoiled = tiny.batch(rows=4), tiny.batch(rows=4, garbage=True)
    with make_updater(build=model, target="gpu", train=TRAIN) as updater:
        plain = updater.accumulate([[batch]], Clock(0)).sums[0]
        assert AttentionKind.all_in(updater.accumulate_graph(True).graph) == KINDS
        updater.accumulator.fused_attention = frozenset(KINDS)
        fused, with_garbage = (updater.accumulate([[each]], Clock(0)).sums[0] for each in (batch, spoiled))
    assert 0 < tf.norm(fused - plain) < 0.02 * tf.norm(plain)
    np.testing.assert_array_equal(with_garbage, fused)


@pytest.mark.skipif(not can_audit(), reason="this TensorFlow lists no GPU kernels")
def test_the_real_call_is_traced_for_both_passes_and_has_a_gpu_kernel():
    with make_updater("conformer", "ctc", target="gpu", train=TRAIN) as updater:
        updater.accumulator.fused_attention = frozenset(KINDS)
        graph = updater.accumulator.trace(True, Sizes(3, 12000, 6)).graph
    nodes = [node for each in graph.graph.as_graph_def().library.function for node in each.node_def]
    targets = {node.attr["call_target_name"].s for node in nodes if node.op == "XlaCustomCallV2"}
    assert targets == {b"__cudnn$fmhaScaleBiasSoftmax", b"__cudnn$fmhaScaleBiasSoftmaxBackward"}
    assert audit(graph) == []
