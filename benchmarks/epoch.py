"""One real epoch of Conformer-S on LibriSpeech train-clean-5, beside the same update on a fixed shape.

Then the same run is restarted with its compiled code, and a new one is started on eight CPU replicas.
"""

import argparse
import dataclasses
import functools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path
from statistics import fmean
from unittest import mock

from harness.shapes import UPDATE

RECIPE = Path(__file__).parents[1] / "configs/librispeech/conformer_transducer_small.yaml"
FIXED_SECONDS = UPDATE.batch * UPDATE.samples / 16000
COMPILATION = re.compile(r"Compiled \S+ \d+ times, compile time: (\d+) us")
PARTS = ["epoch", "restart", "cpu8"]
UPDATES_PER_FIXED = 4


@dataclasses.dataclass
class Turn:
    """One turn of the training loop, from asking for an update's audio to asking for the next."""

    audio: float
    shape: tuple
    waited: float
    seconds: float = 0
    loss: float = 0

    @property
    def padded_audio(self) -> float:
        return self.shape[0] * self.shape[1] / 16000


@functools.cache
def fixed_update() -> Callable[[], float]:
    """The update of train_step.py, in a process whose compilations are neither logged nor kept."""
    for name in "TF_CPP_VMODULE", "TF_XLA_FLAGS":
        del os.environ[name]
    from asrkit_update import make_update

    update = make_update()
    update(), update()
    return update


def time_fixed_update() -> float:
    update, start = fixed_update(), time.perf_counter()
    update()
    return time.perf_counter() - start


def observe(overrides: list[str], whole_epoch: bool, launched: float) -> dict:
    """Run the trainer itself, with a clock on its input.

    It pauses now and then for an update on the fixed shape, so that the machine's moods affect both alike.
    """
    from asrkit.data import TrainingData
    from asrkit.training import Callback, train

    turns, fixed, found, updates = [], [], {}, TrainingData.updates
    other_process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    class Clock(Callback):
        def on_update(self, run, metrics) -> None:
            turns[-1].seconds, turns[-1].loss = time.perf_counter() - self.asked, metrics["loss"]
            found.setdefault("first_update_seconds", time.time() - launched)
            run.should_stop = self.epoch_ends or not whole_epoch

        def timed(self, source: Iterator) -> Iterator:
            with closing(source):
                while True:
                    self.asked = time.perf_counter()
                    update = next(source)
                    batch = update.micro_batches[0][0]
                    shape = (*batch.audio.shape, batch.labels.shape[1])
                    turns.append(Turn(update.seconds, shape, time.perf_counter() - self.asked))
                    self.epoch_ends = update.next_position.epoch > update.position.epoch
                    yield update
                    turns[-1].seconds = time.perf_counter() - self.asked
                    if len(turns) % UPDATES_PER_FIXED == 0:
                        fixed.append(other_process.submit(time_fixed_update).result())

    clock = Clock()
    with other_process, mock.patch.object(TrainingData, "updates", lambda *args: clock.timed(updates(*args))):
        train(RECIPE, overrides, callbacks=[clock])
    return found | (summarise(turns, fmean(fixed)) if whole_epoch else {})


def summarise(turns: list[Turn], fixed_seconds: float) -> dict:
    """The first update of each shape compiles, so it is left out of the rates."""
    firsts = {turn.shape: turn for turn in reversed(turns)}
    later = [turn for turn in turns if turn is not firsts[turn.shape]]
    seconds = sum(turn.seconds for turn in later)
    rate, fixed_rate = sum(turn.audio for turn in later) / seconds, FIXED_SECONDS / fixed_seconds
    return {
        "updates": len(turns),
        "shapes": len(firsts),
        "audio_seconds": sum(turn.audio for turn in turns),
        "epoch_seconds": sum(turn.seconds for turn in turns),
        "loss_of_first_ten": fmean(turn.loss for turn in turns[:10]),
        "loss_of_last_ten": fmean(turn.loss for turn in turns[-10:]),
        "audio_rate": rate,
        "fixed_shape_rate": fixed_rate,
        "share_of_fixed_rate": rate / fixed_rate,
        "padding_share": 1 - sum(turn.audio for turn in turns) / sum(turn.padded_audio for turn in turns),
        "input_wait_share": sum(turn.waited for turn in later) / seconds,
    }


def launch(overrides: list[str], *, cache: Path | None, whole_epoch: bool = False) -> dict:
    """`observe`, in a new process whose log tells what XLA compiled, or loaded from the cache."""
    environment = os.environ | {
        "ASRKIT_COMPILE_CACHE": str(cache or ""),
        "ASRKIT_VERBOSE": "1",
        "TF_CPP_MIN_LOG_LEVEL": "0",
        "TF_CPP_VMODULE": "device_compilation_profiler=1",
    }
    job = json.dumps({"overrides": overrides, "whole_epoch": whole_epoch, "launched": time.time()})
    process = subprocess.run(
        [sys.executable, __file__, "--job", job], env=environment, capture_output=True, text=True
    )
    if process.returncode:
        raise SystemExit("\n".join(process.stderr.splitlines()[-25:]))
    times = [int(microseconds) / 1e6 for microseconds in COMPILATION.findall(process.stderr)]
    result = json.loads(process.stdout.splitlines()[-1])
    return result | {"compilations": len(times), "compilation_seconds": sum(times)}


def measure(corpus: str, overrides: list[str], parts: list[str], folder: Path) -> dict:
    common = [f"data.train={corpus}", "data.dev=[]", f"train.batch_seconds={FIXED_SECONDS}", *overrides]
    run, cache, results = [*common, f"run_dir={folder / 'run'}"], folder / "compiled", {}
    if "epoch" in parts or "restart" in parts:
        results["epoch"] = launch(run, cache=cache, whole_epoch=True)
    if "restart" in parts:
        results["restart"] = launch(run, cache=cache)
    if "cpu8" in parts:
        results["cpu8"] = launch([*common, f"run_dir={folder / 'eight'}", "devices=cpu:8"], cache=None)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="changes to the recipe")
    parser.add_argument("--corpus", default="librispeech:train-clean-5")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--json", action="store_true", help="print JSON in place of lines")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        print(json.dumps(observe(**json.loads(options.job))))
        return
    with tempfile.TemporaryDirectory() as folder:
        results = measure(options.corpus, options.overrides, options.only, Path(folder))
    if options.json:
        print(json.dumps(results, indent=2))
        return
    for part, figures in results.items():
        print(f"{part}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
