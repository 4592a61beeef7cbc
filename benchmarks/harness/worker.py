"""Measures one contestant: `python -m harness.worker JOB`, in that contestant's environment."""

import importlib
import json
import math
import resource
import sys
import time
from pathlib import Path

import psutil


class OtherLoad:
    """Other processes' use of the machine's CPUs, from now on. A timing that they disturbed says little."""

    def __init__(self) -> None:
        self._start, self._before = time.perf_counter(), self._seconds()

    def share(self) -> float:
        available = (time.perf_counter() - self._start) * psutil.cpu_count()
        return max(self._seconds() - self._before, 0) / available

    @staticmethod
    def _seconds() -> float:
        machine = psutil.cpu_times()
        busy = sum(getattr(machine, kind, 0) for kind in ("user", "nice", "system", "steal"))
        return busy - time.process_time()


def measure(factory: str, settings: dict, steps: int, launched: float) -> dict:
    """`factory`, as "module:function", returns a function that does one step and returns its loss.

    Fetching the loss waits for the device, so the step must make it the last thing computed.
    """
    module, function = factory.split(":")
    step = getattr(importlib.import_module(module), function)(**settings)
    before, code_before = memory(peak=False), library_bytes()
    loss = float(step())
    first = time.time() - launched
    if not math.isfinite(loss):
        raise SystemExit(f"{factory} gave a loss of {loss}.")
    step()  # Allocators and autotuners are still settling.
    times, others = [], OtherLoad()
    for _ in range(steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    others_share = others.share()
    device, peak = memory(peak=True)
    return {
        "times": times,
        "others_share": others_share,
        "first_step_seconds": first,
        "peak_bytes": peak,
        "added_bytes": peak - before[1],
        "added_library_bytes": library_bytes() - code_before if device == "cpu" else 0,
        "device": device,
        "first_loss": loss,
        "parameters": getattr(step, "parameters", None),
    }


def library_bytes() -> int:
    """The resident pages that are mapped from files: on Linux, chiefly the machine code that has run."""
    return getattr(psutil.Process().memory_info(), "shared", 0)


def memory(*, peak: bool) -> tuple[str, int]:
    """The device in use, and the bytes allocated on it; on a CPU, the process's resident bytes."""
    torch, tf = sys.modules.get("torch"), sys.modules.get("tensorflow")
    if torch and torch.cuda.is_available():
        return "gpu", torch.cuda.max_memory_allocated() if peak else torch.cuda.memory_allocated()
    if tf and tf.config.get_visible_devices("GPU"):
        return "gpu", tf.config.experimental.get_memory_info("GPU:0")["peak" if peak else "current"]
    if peak:
        unit = 1 if sys.platform == "darwin" else 1024
        return "cpu", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return "cpu", psutil.Process().memory_info().rss


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    Path(job.pop("result")).write_text(json.dumps(measure(**job)))
