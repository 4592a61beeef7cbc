"""Kill a training run again and again, and compare what it ends with to an unbroken run, bit for bit.

python benchmarks/kills.py [--kills 20] [--seed 0]
"""

import argparse
import hashlib
import itertools
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import safetensors.numpy

# The quickstart's transducer, with dropout, and so little speech that an epoch is a few updates.
SETTINGS = (
    *("--config", "quickstart", "devices=cpu", "model.dropout=0.1", "model.encoder.layers=1"),
    *("data.train={path: 'quickstart:train', hours: 0.03}", "data.dev={path: 'quickstart:dev', hours: 0.01}"),
    *("train.batch_seconds=10", "train.log_every=1", "train.checkpoint_every=7", "train.eval_every=20"),
)
UPDATES_PER_KILL = 25
_PATIENCE_SECONDS = 600


class Trainer:
    """A `python -m asrkit.train` process that logs every update. Leaving the `with` block kills it."""

    def __init__(self, run_dir: Path, *arguments: object, **options: Any) -> None:
        self.run_dir = run_dir
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115  Closed on leaving.
        command = [sys.executable, "-m", "asrkit.train", *map(str, arguments), f"run_dir={run_dir}"]
        self.process = subprocess.Popen(command, stdout=self._log, stderr=self._log, **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        self._log.close()

    @property
    def output(self) -> str:
        return Path(self._log.name).read_text(encoding="utf-8")

    def wait(self, code: int = 0, seconds: float = _PATIENCE_SECONDS) -> None:
        if self.process.wait(seconds) != code:
            raise RuntimeError(f"The run ended with {self.process.returncode}, not {code}:\n{self.output}")

    def wait_until(self, condition: Callable[[], object], pause: float) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The run never came to the moment waited for:\n{self.output}")
            time.sleep(pause)

    def wait_for_step(self, step: int) -> None:
        self.wait_until(lambda: last_step(self.run_dir) >= step, pause=0.02)

    def kill_when(self, condition: Callable[[Path], bool]) -> None:
        """SIGKILL at a moment when `condition(run_dir)` holds. It is checked again with the run frozen."""

        def caught() -> bool:
            if not condition(self.run_dir):
                return False
            self.process.send_signal(signal.SIGSTOP)
            time.sleep(0.05)
            if condition(self.run_dir):
                return True
            self.process.send_signal(signal.SIGCONT)
            return False

        self.wait_until(caught, pause=0.001)
        self.process.kill()
        self.wait(-signal.SIGKILL)


MEASURED = "audio_rate", "update_seconds", "data_wait_share", "peak_memory_bytes"


def _lines(run_dir: Path) -> list[str]:
    file = run_dir / "metrics.jsonl"
    return file.read_text().split("\n")[:-1] if file.exists() else []


def metrics(run_dir: Path) -> list[dict[str, Any]]:
    """The whole lines of metrics.jsonl, without the figures that depend on the machine."""
    return [
        {key: x for key, x in json.loads(line).items() if key not in MEASURED} for line in _lines(run_dir)
    ]


def last_step(run_dir: Path) -> int:
    return json.loads(lines[-1])["step"] if (lines := _lines(run_dir)) else 0


def saved_step(run_dir: Path) -> int:
    return max((int(path.name[5:]) for path in run_dir.glob("checkpoints/step-*")), default=0)


def at_any_moment(run_dir: Path) -> bool:
    return True


def amid_a_checkpoint(run_dir: Path) -> bool:
    begun = (int(path.name[6:].partition(".")[0]) for path in run_dir.glob("checkpoints/.step-*.partial"))
    return max(begun, default=0) > saved_step(run_dir)


def past_the_end_of_an_epoch(run_dir: Path) -> bool:
    """Whether the updates that a kill would lose belong to two epochs."""
    saved = saved_step(run_dir)
    return len({line["epoch"] for line in metrics(run_dir) if line["step"] > saved and "epoch" in line}) > 1


def outcome(run_dir: Path) -> dict[str, Any]:
    """A hash of every array in the last checkpoint and in model/, and the metrics."""
    found: dict[str, Any] = {"metrics": metrics(run_dir)}
    for folder in (max(run_dir.glob("checkpoints/step-*")), run_dir / "model"):
        for file in folder.glob("*.safetensors"):
            for name, array in safetensors.numpy.load_file(file).items():
                found[f"{file.relative_to(run_dir)}: {name}"] = hashlib.sha256(array.tobytes()).hexdigest()
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    settings = (*SETTINGS, f"train.max_steps={UPDATES_PER_KILL * (arguments.kills + 2)}")
    moments = itertools.cycle(
        [at_any_moment, amid_a_checkpoint, at_any_moment, past_the_end_of_an_epoch, None]
    )

    with tempfile.TemporaryDirectory() as folder:
        whole, broken = Path(folder, "whole"), Path(folder, "broken")
        with Trainer(whole, *settings) as trainer:
            started = time.monotonic()
            trainer.wait_for_step(1)
            start_up = time.monotonic() - started
            trainer.wait()
        for number, moment in zip(range(1, arguments.kills + 1), moments, strict=False):
            with Trainer(broken, *settings) as trainer:
                if moment:
                    trainer.wait_for_step(last_step(broken) + chance.randint(1, UPDATES_PER_KILL))
                time.sleep(chance.uniform(0, 0.1 if moment else start_up / 2))
                trainer.kill_when(moment or at_any_moment)
            name = moment.__name__.replace("_", " ") if moment else "while starting"
            print(
                f"kill {number:2}: step {last_step(broken):3}, saved {saved_step(broken):3}, {name}",
                flush=True,
            )
        with Trainer(broken, *settings) as trainer:
            trainer.wait()
        expected, found = outcome(whole), outcome(broken)

    if differing := [key for key in expected | found if expected.get(key) != found.get(key)]:
        sys.exit(f"{len(differing)} differ, among them: {', '.join(differing[:5])}")
    arrays, lines = len(found) - 1, len(found["metrics"])
    print(f"After {arguments.kills} kills, all {arrays} arrays and {lines} lines of metrics are the same.")


if __name__ == "__main__":
    main()
