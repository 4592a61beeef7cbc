"""Running contestants in turn, and summing up what they measured."""

import argparse
import dataclasses
import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness.environments import python_for
from harness.shapes import PEAK_FLOP

# As installed, and with each switch that speeds TensorFlow up on a CPU. asrkit sets the first for itself.
TENSORFLOW_SETTINGS: tuple[dict, ...] = (
    {},
    {"TF_CPU_ALLOCATOR_USE_BFC": "true"},
    {"TF_ENABLE_ONEDNN_OPTS": "1"},
)


@dataclasses.dataclass(frozen=True)
class Contestant:
    """`factory` is as for `worker.measure`. The first round picks the fastest of its `settings`.

    A setting in capitals is an environment variable.
    `compiled_settings` take minutes on a CPU, so they are tried on a GPU or on request.
    `flop` counts the matrix products of one step.
    """

    factory: str
    flop: float = 0
    environment: str | None = None
    settings: tuple[dict, ...] = ({},)
    compiled_settings: tuple[dict, ...] = ()


class ContestantError(Exception):
    pass


def parse_options(description: str, contestants: dict[str, Contestant]) -> argparse.Namespace:
    def names(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in contestants]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(contestants)}")
        return text.split(",")

    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--only", type=names, default=list(contestants), metavar="NAME,...", help=", ".join(contestants))
    add("--rounds", type=positive, default=3, help="processes for each contestant (default 3)")
    add("--steps", type=positive, default=5, help="timed steps in a process, after two untimed (default 5)")
    add("--all-settings", action="store_true", help="on a CPU too, try peers' settings that compile slowly")
    add("--json", action="store_true", help="print JSON in place of tables")
    return parser.parse_args()


def run(contestants: dict[str, Contestant], options: argparse.Namespace) -> dict:
    """Measure `options.only`. Taking turns spreads the machine's moods over all of them."""
    try:
        return _run({name: contestants[name] for name in options.only}, options)
    except ContestantError as error:
        raise SystemExit(str(error)) from None


def ratios(results: dict, key: str, ours: str, peers: list[str]) -> dict[str, float]:
    """Each peer's figure divided by ours, for those that ran."""
    return {peer: results[peer][key] / results[ours][key] for peer in peers if {ours, peer} <= results.keys()}


def _run(contestants: dict[str, Contestant], options: argparse.Namespace) -> dict:
    products = [_time_products()]
    device = products[0]["device"]
    pythons = {name: python_for(c.environment, gpu=device == "gpu") for name, c in contestants.items()}

    def attempt(name: str, settings: dict) -> dict:
        result = launch(pythons[name], contestants[name].factory, settings, options.steps)
        if result["device"] != device:
            raise ContestantError(f"{name} ran on the {result['device']}, but asrkit runs on the {device}.")
        figures = f"{median(result['times']):.4g} s, other load {result['others_share']:.0%}"
        print(f"{name} {settings or ''}: {figures}", file=sys.stderr)
        return result | {"settings": settings}

    runs, failures = {}, []
    for name, contestant in contestants.items():
        more = contestant.compiled_settings if options.all_settings or device == "gpu" else ()
        tried = []
        for settings in contestant.settings + more:
            try:
                tried.append(attempt(name, settings))
            except ContestantError as error:
                print(error, file=sys.stderr)
                failures.append({"name": name, "settings": settings})
        if not tried:
            raise ContestantError(f"{name} failed with every setting. Leave it out with --only.")
        runs[name] = [min(tried, key=lambda result: median(result["times"]))]
    for _ in range(options.rounds - 1):
        products.append(_time_products())
        for name, results in runs.items():
            results.append(attempt(name, results[0]["settings"]))

    peak = PEAK_FLOP / min(min(each["times"]) for each in products)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "machine": {"device": device, "cpu": platform.machine(), "cores": cores, "peak_gflops": peak / 1e9},
        "rounds": options.rounds,
        "steps": options.steps,
        "results": {name: _summary(runs[name], contestants[name].flop / peak) for name in runs},
        "failed_settings": failures,
    }


def _time_products() -> dict:
    return launch(Path(sys.executable), "harness.tensorflow_steps:matrix_product", {}, steps=10)


def _summary(runs: list[dict], seconds_at_peak: float) -> dict:
    by_round = [median(run["times"]) for run in runs]
    return {
        "step_seconds": median(by_round),
        "step_seconds_by_round": by_round,
        "others_share_by_round": [run["others_share"] for run in runs],
        "share_of_peak": seconds_at_peak / median(by_round) or None,
        **{
            key: median(run[key] for run in runs)
            for key in ("first_step_seconds", "peak_bytes", "added_bytes", "added_library_bytes")
        },
        **{key: runs[0][key] for key in ("settings", "parameters", "first_loss")},
    }


def launch(python: Path, factory: str, settings: dict, steps: int) -> dict:
    variables = {name: value for name, value in settings.items() if name.isupper()}
    settings = {name: value for name, value in settings.items() if name not in variables}
    environment = os.environ | {
        **variables,
        "PYTHONPATH": str(Path(__file__).parents[1]),
        # One GPU each, since the peers' steps use only one.
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
    }
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        job = {"factory": factory, "settings": settings, "steps": steps, "launched": time.time()}
        command = [str(python), "-m", "harness.worker", json.dumps(job | {"result": str(result)})]
        process = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
        if process.returncode:
            ending = "\n".join(process.stderr.splitlines()[-25:])
            raise ContestantError(f"{factory} {settings} ended with status {process.returncode}:\n{ending}")
        return json.loads(result.read_text())
