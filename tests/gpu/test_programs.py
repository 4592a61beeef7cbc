"""benchmarks/gpu_programs.py, as far as it goes without JAX."""

import importlib
import re
from pathlib import Path

import numpy as np

from benchmarks.harness import hlo
from tests.updates import make_updater

COMPILED = """
%turn (state: (s32[], f32[8])) -> (s32[], f32[8]) {
  %state = (s32[], f32[8]{0}) parameter(0)
  %step = f32[8]{0} fusion(%state), kind=kLoop, calls=%fused
  ROOT %next = (s32[], f32[8]{0}) tuple(%state, %step)
}

ENTRY %main (x: bf16[4,8]) -> f32[8] {
  %x = bf16[4,8]{1,0} parameter(0)
  %product = (f32[8]{0}, s8[4096]{0}) custom-call(%x, %x), custom_call_target="__cublas$gemm"
  %view = f32[8]{0} get-tuple-element(%product), index=0
  %known = (s32[], f32[8]{0}) while(%view), body=%turn, backend_config={"known_trip_count":{"n":"50"}}
  %unknown = (s32[], f32[8]{0}) while(%known), body=%turn
  ROOT %either = f32[8]{0} conditional(%x, %view, %view), branch_computations={%turn, %turn}
}
"""


def test_kernels_are_counted_once_for_each_turn_and_bytes_outside_loops():
    expected = {"launches": 1 + 50 + 1, "unknown_loops": 1, "branches": 1, "bytes": 8 * 4 + 2 * 32 * 2}
    assert hlo.count(COMPILED) == expected


def test_every_program_of_an_update_is_written_with_its_inputs_and_none_waits(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    lowering = importlib.import_module("harness.lowering")
    with make_updater("conformer", "lstm_transducer", target="gpu", train={"xla": True}) as step:
        update = lowering.write_programs(step, lowering.make_batch(2, 8000, 3), tmp_path)

    programs, stored = update["programs"], np.load(tmp_path / "inputs.npz")
    assert {name: program["calls"] for name, program in programs.items()} == {
        "stage0": 1,
        "block_forward": 2,
        "stage1": 1,
        "block_backward": 2,
        "stage2": 1,
        "optimizer": 1,
    }
    assert update["outside_xla"]["cudnn_rnns"] == 2 and update["outside_xla"]["loops_and_branches"] == 0
    assert update["outside_xla"]["ops"] <= 100
    for name, program in programs.items():
        signature = re.search(r"@main\((.*)\) ->", (tmp_path / f"{name}.stablehlo").read_text())[1]
        kinds = re.findall(r"tensor<((?:\d+x)*)(\w+)>", signature)
        assert program["unknown_loops_in_tensorflow"] == 0
        for source, (dims, dtype) in zip(program["inputs"], kinds, strict=True):
            assert "random" not in source or dtype == "f32"
            assert "stored" not in source or dims == "".join(f"{n}x" for n in stored[source["stored"]].shape)
