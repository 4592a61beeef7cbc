"""This checkout beside another, in turn: the time to the first update, of an update, and of short runs.

    git worktree add ../asrkit-release COMMIT
    python benchmarks/against_release.py ../asrkit-release

Each figure is from a whole run in a new process, through `asrkit.training.train` alone. Shards are prepared
beforehand, and both checkouts keep their compiled code, in folders that start empty.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from harness.worker import OtherLoad

HERE = Path(__file__).parents[1]
CORPUS = "librispeech:train-clean-5"
CONFORMER = ["librispeech/conformer_transducer_small", f"data.train={CORPUS}", "train.batch_seconds=40"]
WHISPER = ["an4/finetune_whisper", f"data.train={CORPUS}", "finetune.freeze=[]", "data.buckets=1"]
SHORT_RUNS = {"quickstart": 600, "an4/conformer_ctc": 600}  # Recipes, and their updates.
PARTS = ["start", "update", "recipes", "lora"]
UNTIMED_UPDATES = 2


def observe(settings: list[str], updates: int, launched: float) -> dict:
    from asrkit.training import Callback, train

    class Clock(Callback):
        def __init__(self) -> None:
            self.times: list[float] = []

        def on_update(self, run, metrics) -> None:
            self.times.append(time.time())
            run.should_stop = len(self.times) == updates

    clock, others = Clock(), OtherLoad()
    train(settings[0], [*settings[1:], "data.dev=[]"], callbacks=[clock])
    steady = clock.times[UNTIMED_UPDATES - 1 :]
    gaps = [later - earlier for earlier, later in itertools.pairwise(steady)]
    first, last = clock.times[0] - launched, clock.times[-1] - launched
    return {"first": first, "last": last, "update": median(gaps or [0]), "load": others.share()}


def launch(checkout: Path, folder: Path, settings: list[str], updates: int = 1) -> dict:
    """A run in `folder`, which also holds its compiled code. Given the same folder again, it resumes."""
    environment = {"PYTHONPATH": str(checkout / "src"), "ASRKIT_COMPILE_CACHE": str(folder / "compiled")}
    job = {"settings": [*settings, f"run_dir={folder / 'run'}"], "updates": updates, "launched": time.time()}
    command = [sys.executable, __file__, str(checkout), "--job", json.dumps(job)]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit("\n".join(process.stderr.splitlines()[-25:]))
    return json.loads(process.stdout.splitlines()[-1])


def restart(checkout: Path, folder: Path, settings: list[str]) -> dict:
    """As after a kill in the second update, whose shape has so been compiled."""
    shutil.rmtree(folder / "run/checkpoints/step-00000002")
    return launch(checkout, folder, settings)


def show(what: str, result: dict, key: str) -> None:
    print(f"{what:46}{result[key]:8.3f} s   other load {result['load']:.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("release", type=Path, help="the other checkout")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=2, help="of the updates")
    parser.add_argument("--updates", type=int, default=12, help="in a round, of which two are not timed")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(observe(**json.loads(options.job))))
        return

    from asrkit.config import load_config
    from asrkit.data import prepare

    prepare(CORPUS)
    checkouts = {"release": options.release.absolute(), "this": HERE}
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        if "start" in options.only:
            for who, checkout in checkouts.items():
                settings = [*CONFORMER, "train.checkpoint_every=1"]
                show(f"Conformer-S, first start, {who}", launch(checkout, root / who, settings, 2), "first")
            for who, checkout in checkouts.items():
                show(f"Conformer-S, restart, {who}", restart(checkout, root / who, settings), "first")
            shutil.rmtree(root / "release/compiled")
            bare = restart(checkouts["release"], root / "release", settings)
            show("Conformer-S, restart with none kept, release", bare, "first")
            eight = launch(HERE, root / "eight", [*CONFORMER, "devices=cpu:8"])
            show("Conformer-S, first start on cpu:8, this", eight, "first")
        for _ in range(options.rounds if "update" in options.only else 0):
            for who, checkout in checkouts.items():
                result = launch(checkout, root / f"{who}-1", [*CONFORMER, "data.buckets=1"], options.updates)
                show(f"Conformer-S, update, {who}", result, "update")
        for recipe, updates in SHORT_RUNS.items() if "recipes" in options.only else ():
            prepare(load_config(recipe).data.train[0].path)
            for who, checkout in checkouts.items():
                result = launch(checkout, root / who / recipe, [recipe], updates)
                show(f"{recipe}, {updates} updates, {who}", result, "last")
                show(f"{recipe}, update, {who}", result, "update")
        for _ in range(options.rounds if "lora" in options.only else 0):
            for kind, settings in ("full", []), ("LoRA", ["finetune.lora={}"]):
                result = launch(HERE, root / kind, [*WHISPER, *settings], options.updates)
                show(f"whisper-tiny, {kind} update, this", result, "update")


if __name__ == "__main__":
    main()
