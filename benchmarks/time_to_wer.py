"""Dev WER against the clock, from the launch of the command: what a user waits for.

The curves are an AN4 recipe from scratch, `asrkit finetune` of whisper-tiny on speechocean, and the usual
transformers loop on the same split. Each starts with no compiled code and no shards, and with the model
downloaded. The plot shows every curve that --folder holds.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from harness.environments import python_for
from harness.speech import RATE, WHISPER

from asrkit import scoring
from asrkit.corpora import read_corpus

ASRKIT = sys.executable, "-m", "asrkit"
PEER = Path(__file__).parent / "harness" / "transformers_finetuning.py"
SPEECHOCEAN = Path(os.environ["ASRKIT_CORPORA"], "speechocean", "train.jsonl")
PANELS = {
    "AN4, from scratch": {"an4": "an4/fastconformer_tdt"},
    "whisper-tiny on speechocean": {"finetune": "asrkit finetune", "transformers": "transformers"},
}

Curve = list[tuple[float, float]]  # Minutes and WER.


def watch(command: list[object], run_dir: Path) -> Curve:
    """Note when each evaluation appears in the run's metrics."""
    if run_dir.exists():
        sys.exit(f"{run_dir} is there from an earlier run, which would be resumed. Choose another --folder.")
    curve: Curve = []
    with tempfile.TemporaryDirectory() as cache:
        started, metrics = time.monotonic(), run_dir / "metrics.jsonl"
        process = subprocess.Popen(list(map(str, command)), env=os.environ | {"ASRKIT_CACHE": cache})
        while process.poll() is None:
            time.sleep(0.5)
            lines = metrics.read_text().split("\n")[:-1] if metrics.exists() else []
            rates = [line["dev_wer"] for line in map(json.loads, lines) if "dev_wer" in line]
            curve += [((time.monotonic() - started) / 60, rate) for rate in rates[len(curve) :]]
    if process.returncode:
        sys.exit("The run failed; its output is above.")
    print(f"It ended after {(time.monotonic() - started) / 60:.1f} minutes.")
    return curve


def in_transformers(run_dir: Path, minutes: float) -> Curve:
    """On the utterances that `finetune` trained on and held out."""
    held_out = {each.id for each in scoring.read_hypotheses(run_dir / "dev_at_start.jsonl")}
    utterances = list(read_corpus(SPEECHOCEAN))
    dev = [each for each in utterances if each.id in held_out]
    speakers = {each.speaker for each in dev}
    train = [each for each in utterances if each.speaker not in speakers]
    python, curve = python_for("transformers", gpu=False), []
    with tempfile.TemporaryDirectory() as folder:
        for name, part in ("train", train), ("dev", dev):
            waveforms = [each.load(RATE) for each in part]
            np.savez(Path(folder, name), *waveforms, texts=[each.text.capitalize() + "." for each in part])
        started = time.monotonic()
        command = [python, PEER, WHISPER, folder, str(minutes)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for texts in map(json.loads, process.stdout):
                pairs = zip(dev, texts, strict=True)
                wer = scoring.score(
                    [scoring.Hypothesis(each.id, each.text, text) for each, text in pairs]
                ).wer
                curve.append(((time.monotonic() - started) / 60, wer))
    if process.returncode:
        sys.exit("transformers failed; its output is above.")
    return curve


def plot(folder: Path) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(1, len(PANELS), figsize=(9, 3.2), layout="constrained")
    for axes, (title, curves) in zip(panels, PANELS.items(), strict=True):
        for name, label in curves.items():
            if (file := folder / f"{name}.json").exists():
                minutes, rates = np.array(json.loads(file.read_text())).T
                axes.plot(minutes, 100 * rates, "o-", label=label)
                axes.legend()
        axes.set(title=title, xlabel="minutes from the command", ylabel="dev WER, %", xlim=0, ylim=0)
        axes.grid(alpha=0.3)
    figure.savefig(folder / "time-to-wer.svg", metadata={"Date": None, "Creator": None})


def main() -> None:
    names = [name for curves in PANELS.values() for name in curves]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, help="transformers needs finetune's run"
    )
    parser.add_argument("--minutes", type=float, default=15, help="for each way of fine-tuning (default 15)")
    parser.add_argument("--folder", type=Path, default=Path("build/time-to-wer"), help="for runs and results")
    options = parser.parse_args()
    folder, minutes = options.folder, options.minutes
    folder.mkdir(parents=True, exist_ok=True)
    from_scratch = [*ASRKIT, "train", "--config", "an4/fastconformer_tdt", f"run_dir={folder / 'an4'}"]
    finetune = [*ASRKIT, "finetune", WHISPER, SPEECHOCEAN, "--out", folder / "finetune", "--minutes", minutes]
    finetune.append("finetune.beam=1")  # As transformers is scored.
    measures = {
        "an4": lambda: watch(from_scratch, folder / "an4"),
        "finetune": lambda: watch(finetune, folder / "finetune"),
        "transformers": lambda: in_transformers(folder / "finetune", minutes),
    }
    for name in options.only:
        curve = measures[name]()
        (folder / f"{name}.json").write_text(json.dumps(curve))
        print(f"{name}: " + ", ".join(f"{wer:.1%} at {at:.1f} min" for at, wer in curve), flush=True)
    plot(folder)


if __name__ == "__main__":
    main()
