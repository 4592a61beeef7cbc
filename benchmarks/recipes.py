"""Train recipes as a user would, and print a Markdown table of their dev WER.

    python benchmarks/recipes.py an4             # every from-scratch AN4 recipe, to its end
    python benchmarks/recipes.py pruned          # the pruned loss beside the exact one, over three seeds
    python benchmarks/recipes.py librispeech     # one update of every full-size recipe, on train-clean-5

Runs that have finished under --out are only scored.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from asrkit.config import load_config
from asrkit.config._recipes import recipes

PRUNED_STEPS = 800


def asrkit(*arguments: object) -> str:
    command = [sys.executable, "-m", "asrkit", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def train(recipe: str, run_dir: Path, *overrides: str) -> list[dict]:
    status = run_dir / "status.json"
    if not status.exists() or json.loads(status.read_text())["state"] != "finished":
        asrkit("train", "--config", recipe, f"run_dir={run_dir}", *overrides)
    return [json.loads(line) for line in (run_dir / "metrics.jsonl").read_text().splitlines()]


def from_scratch(family: str) -> list[str]:
    return [name for name in recipes() if name.startswith(f"{family}/") and "finetune" not in name]


def an4(out: Path) -> None:
    from asrkit.scoring import read_hypotheses, score, wer_interval

    print("| Recipe | Updates | Dev WER | 95% interval |\n|---|--:|--:|--:|")
    for recipe in from_scratch("an4"):
        steps, file = train(recipe, out / recipe)[-1]["step"], out / recipe / "dev.jsonl"
        asrkit(
            "evaluate",
            out / recipe,
            load_config(recipe).data.dev[0].path,
            "--hypotheses",
            file,
            "--overwrite",
        )
        hypotheses = read_hypotheses(file)
        low, high = wer_interval(hypotheses)
        print(
            f"| `{recipe}` | {steps:,} | {score(hypotheses).wer:.1%} | {low:.1%} to {high:.1%} |", flush=True
        )


def pruned(out: Path) -> None:
    print("| Loss | Dev WER by seed | Mean | Standard deviation |\n|---|---|--:|--:|")
    for loss in ("pruned", "exact"):
        settings = (
            f"model.transducer.loss={loss}",
            f"train.max_steps={PRUNED_STEPS}",
            "train.eval_every=100000",
        )
        runs = [
            train("an4/conformer_transducer", out / f"{loss}-{s}", f"seed={s}", *settings) for s in range(3)
        ]
        rates = [lines[-1]["dev_wer"] for lines in runs]
        listed = ", ".join(f"{rate:.1%}" for rate in rates)
        print(
            f"| {loss} | {listed} | {statistics.mean(rates):.1%} | {statistics.stdev(rates):.1%} |",
            flush=True,
        )


def librispeech(out: Path) -> None:
    data = "data.train=librispeech:train-clean-5", "data.dev=[]", "data.buckets=1"
    brief = "train.max_steps=1", "train.batch_seconds=10", "train.xla=false", "train.average_steps=0"
    print("| Recipe | Loss of the first update |\n|---|--:|")
    for recipe in from_scratch("librispeech"):
        print(f"| `{recipe}` | {train(recipe, out / recipe, *data, *brief)[-1]['loss']:.2f} |", flush=True)


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (an4, pruned, librispeech)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    arguments = parser.parse_args()
    tasks[arguments.task](arguments.out)
