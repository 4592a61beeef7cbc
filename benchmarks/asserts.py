"""What `asserts: basic` and `asserts: full` add to an update.

python benchmarks/asserts.py [--rounds 300] [--config FILE] [key.path=value ...]

Each round gives the same batch to all three levels, in a random order, so that a drifting machine affects
them alike. The quickstart's model is the default: the smaller the model, the larger the checks' share.
"""

import argparse
import contextlib
import itertools
import time

import numpy as np

from asrkit._tensorflow import import_quietly
from asrkit.config import Config, load_config

LEVELS = ("off", "basic", "full")
_BATCHES = 10


def measure(config: Config, rounds: int) -> np.ndarray:
    """Seconds, `[rounds, levels]`."""
    import_quietly()
    from asrkit.data import Split
    from asrkit.runtime._devices import start_runtime
    from asrkit.training import TrainStep, new_task

    with start_runtime(config.devices, None, agreement={}, run_dir=config.run_dir) as runtime:
        task = new_task(config, runtime)
        with contextlib.closing(task.data.updates(Split(runtime.replicas))) as updates:
            batches = [update.micro_batches for update in itertools.islice(updates, _BATCHES)]
        configs = [config.model_copy(update={"asserts": level}) for level in LEVELS]
        updaters = [TrainStep(task.parameters, runtime, each, task.total_steps()) for each in configs]
        generator = np.random.default_rng(0)
        seconds = np.zeros((_BATCHES + rounds, len(LEVELS)))
        for step, row in enumerate(seconds):
            for level in generator.permutation(len(LEVELS)):
                started = time.perf_counter()
                updaters[level].update(batches[step % _BATCHES], step)
                row[level] = time.perf_counter() - started
    return seconds[_BATCHES:]  # The first rounds compile.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=300)
    parser.add_argument("--config", default="quickstart")
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    seconds = measure(load_config(arguments.config, arguments.overrides), arguments.rounds)
    print(f"off:   {1000 * np.median(seconds[:, 0]):.1f} ms an update (median of {len(seconds)})")
    for column, level in enumerate(LEVELS[1:], 1):
        costs = seconds[:, column] / seconds[:, 0] - 1
        resampled = np.median(np.random.default_rng(0).choice(costs, (2000, len(costs))), 1)
        low, high = np.quantile(resampled, [0.025, 0.975])
        print(f"{level + ':':6} {np.median(costs):+.1%} (95% interval {low:+.1%} to {high:+.1%})")


if __name__ == "__main__":
    main()
