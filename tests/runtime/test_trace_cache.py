import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

from asrkit.runtime import _compile_cache, _devices, _trace_cache, compiled, graph_options, kept_trace
from asrkit.training import Objective, _trainer, train
from asrkit.training._apply import Applier
from asrkit.training._gradients import Accumulator
from tests import tiny
from tests.runs import newest_checkpoint, run, stored_weights, write_config


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "compiled").mkdir()
    monkeypatch.setattr(_compile_cache, "_folder", tmp_path / "compiled")
    return tmp_path / "compiled"


@compiled()
def squares(x):
    return tf.while_loop(lambda *_: True, lambda y: [y * y], [x], maximum_iterations=2)[0]


def test_a_kept_trace_serves_other_variables_until_its_key_or_the_source_changes(monkeypatch):
    table, traced, specs = tf.range(1000.0), [], [tf.TensorSpec([None])]

    def get(key, variable):
        def step(x):
            traced.append(key)
            with graph_options(xla=True):
                return variable.assign_add(squares(x) + table[999])

        def trace():
            return tf.function(step, autograph=False).get_concrete_function(*specs), {"said": key}

        return kept_trace(key, trace, arguments=specs, variables=[variable], outputs=lambda y: y)

    for key, start in ("one", 0.0), ("one", 5.0), ("other", 0.0), (None, 0.0), (None, 0.0):
        variable = tf.Variable([start])
        function, notes = get(key, variable)
        assert function(tf.constant([2.0])) == variable == [start + 16 + 999] and notes == {"said": key}
    monkeypatch.setattr(_trace_cache, "_source_state", lambda: [("edited before", 1, 0)])
    get("one", variable), get("one", variable)
    monkeypatch.setattr(_trace_cache, "_source_state", lambda: [("edited meanwhile", 1, time.time_ns())])
    get("late", variable), get("late", variable)
    assert traced == ["one", "other", None, None, "one", "late", "late"]


def test_a_restart_traces_nothing_and_ends_as_a_run_that_keeps_nothing(tmp_path, monkeypatch):
    config, settings = write_config(tmp_path), ("data.dev=[]", "train.max_steps=2")
    run(config, *settings)
    with monkeypatch.context() as patch:
        for owner in Accumulator, Applier:
            patch.setattr(owner, "_trace_anew", lambda *_: pytest.fail("traced again"))
        run(config, *settings, "train.max_steps=4")
    monkeypatch.setattr(_compile_cache, "_folder", None)
    run(config, *settings, "train.max_steps=4", f"run_dir={tmp_path / 'plain'}")
    np.testing.assert_equal(
        *(stored_weights(newest_checkpoint(tmp_path / name)) for name in ("run", "plain"))
    )


def test_two_gpus_share_one_kept_trace_and_learn_what_a_cpu_does(tmp_path, folder, monkeypatch):
    config = write_config(tmp_path)
    settings = "data.dev=[]", "train.max_steps=2", "model.dropout=0", "optimizer.name=sgd"
    run(config, *settings, f"run_dir={tmp_path / 'cpu'}")
    kept = len(list(folder.iterdir()))
    monkeypatch.setattr(_devices, "claim_devices", lambda _: ("gpu", ["/CPU:0", "/CPU:1"]))
    monkeypatch.setattr(_trainer, "peak_memory", lambda _: {})
    # On a CPU, two FFTs inside XLA at once can each wait for a thread that the other holds.
    monkeypatch.setattr("concurrent.futures.ThreadPoolExecutor", lambda _, name: ThreadPoolExecutor(1, name))
    run(config, *settings, "train.xla=true", "train.log_every=2")
    assert len(list(folder.iterdir())) == kept + 1
    for name, expected in stored_weights(tmp_path / "cpu/model").items():
        np.testing.assert_allclose(stored_weights(tmp_path / "run/model")[name], expected, atol=1e-4)


class Mine(Objective):
    pass


@pytest.mark.parametrize("own", ["objective", "model"])
def test_nothing_is_kept_of_the_users_own_code_or_model(tmp_path, folder, own):
    given = {"objective": Mine()}
    if own == "model":
        given = {"model": tiny.model("transformer", "ctc"), "tokenizer": tiny.TOKENIZER}
    config = write_config(tmp_path, **({"model": {}, "tokenizer": {}} if own == "model" else {}))
    assert train(config, ["data.dev=[]", "train.max_steps=1"], **given).step == 1
    assert not any(folder.iterdir())
