"""benchmarks/gpu.py, rehearsed at toy sizes on the CPU."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.harness.gpu_jobs import JOBS, Kernel, summarise

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
PEER = Path(os.environ.get("ASRKIT_BENCH_ENVS") or BENCHMARKS.parent / ".bench", "transformers/bin/python")


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return importlib.import_module


def test_kernels_that_overlap_count_once_toward_the_busy_time():
    kernels = [Kernel("add", 7, 1), Kernel("product", 0, 4), Kernel("copy", 1, 1), Kernel("add", 3, 2)]
    assert summarise(kernels, steps=2, seconds=5) == {
        "busy_share": (5 + 1) / 10,
        "launches": 2,
        "kernels": [("product", 2), ("add", 1.5), ("copy", 0.5)],
    }


@pytest.mark.parametrize("name", JOBS)
def test_a_job_is_timed_profiled_and_reported_beside_a_peer_that_ran_and_one_that_failed(load, name):
    benchmark, job = load("gpu"), JOBS[name].toy()
    ours = load("harness.gpu_asrkit").run(job, "cpu")
    assert 0 < ours["busy_share"] <= 1 and len(ours["kernels"]) == 10

    eager = ours | {"seconds": 2 * ours["seconds"], "flop": 30 * ours["seconds"], "peak_flops": 100}
    results = {
        benchmark.OURS: ours,
        benchmark.EAGER: eager,
        benchmark.COMPILED: {"error": f"in {Path.cwd()}"},
    }
    text = benchmark.report({name: job}, {name: results}, rehearsal=True)
    assert "|  | 30% |" in text and "| 2.00× | 15% |" in text and ours["kernels"][0][0][:90] in text
    assert "torch.compile failed.\n\n````text\nin .\n" in text


@pytest.mark.skipif(not PEER.exists(), reason="needs the benchmarks' environment with PyTorch")
def test_the_command_times_pytorch_too(tmp_path):
    options = "--rehearse", "--only", "whisper", "--peer-python", PEER, "--report", tmp_path / "report.md"
    subprocess.run([sys.executable, BENCHMARKS / "gpu.py", *options], check=True, capture_output=True)
    assert (tmp_path / "report.md").read_text().count("× |") == 2
