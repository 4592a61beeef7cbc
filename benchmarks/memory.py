"""Whether a run's resident memory stays flat from update 200 to update 2,000, evaluations included.

python benchmarks/memory.py [--config FILE] [key.path=value ...]
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Mapping

import psutil

from asrkit.training import Callback, Run, train

FIRST, LAST, WINDOW, ALLOWED_GROWTH = 200, 2000, 50, 0.05


class MemoryLog(Callback):
    def __init__(self) -> None:
        self.mebibytes: list[float] = []

    def on_update(self, run: Run, metrics: Mapping[str, float]) -> None:
        self.mebibytes.append(psutil.Process().memory_info().rss / 2**20)

    def at(self, step: int) -> float:
        """The median over the updates just before, since batches differ in size."""
        return statistics.median(self.mebibytes[step - WINDOW : step])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="quickstart")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    log = MemoryLog()
    with tempfile.TemporaryDirectory() as run_dir:
        pace = f"train={{max_steps: {LAST}, eval_every: 100, checkpoint_every: 100, patience: null}}"
        train(arguments.config, [pace, *arguments.overrides, f"run_dir={run_dir}"], callbacks=[log])
    for step in range(FIRST, LAST + 1, FIRST):
        print(f"update {step:5,}: {log.at(step):6,.0f} MiB ({log.at(step) / log.at(FIRST) - 1:+.1%})")
    print(f"most after any update from {FIRST} on: {max(log.mebibytes[FIRST - 1 :]):,.0f} MiB")
    if log.at(LAST) > log.at(FIRST) * (1 + ALLOWED_GROWTH):
        sys.exit(f"Memory grew by more than {ALLOWED_GROWTH:.0%}.")


if __name__ == "__main__":
    main()
