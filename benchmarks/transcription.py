"""Time whole commands: whisper-tiny beside faster-whisper on LibriSpeech dev-clean, and on one short file.

Each has its own voice detector on, and the commands take turns.
The short file is also set against importing TensorFlow and Keras, and is given to an ONNX export: by default
that of an untrained model of the AN4 CTC recipe's shape.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil
from harness.environments import python_for
from harness.speech import WHISPER

from asrkit import scoring
from asrkit.corpora import Utterance, read_corpus

ASRKIT = sys.executable, "-m", "asrkit"
PEER = Path(__file__).parent / "harness" / "faster_whisper_command.py"
SHORT_SECONDS = 5
# The peer is measured on the CPU, and nobody waits for the hub.
ENVIRONMENT = os.environ | {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}

Command = list[str | Path]


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    others_share: float
    peak_mb: float
    lines: list[str]


def run(command: Command) -> Run:
    with tempfile.TemporaryFile("w+") as errors:
        psutil.cpu_percent()
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=ENVIRONMENT)
        lines = process.stdout.read().splitlines()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, busy = time.perf_counter() - started, psutil.cpu_percent() / 100
        if status:
            errors.seek(0)
            sys.exit(f"This failed: {' '.join(map(str, command[:5]))}\n{errors.read()}")
    own = usage.ru_utime + usage.ru_stime
    return Run(seconds, own, max(0, busy - own / seconds / os.cpu_count()), usage.ru_maxrss / 1024, lines)


def in_turn(commands: dict[str, Command], rounds: int, utterances: list[Utterance] | None = None) -> None:
    """Print a row for each command. Ratios are to the first."""
    runs: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            runs[name].append(run(command))
    first = median(each.seconds for each in next(iter(runs.values())))
    columns = ["", "Seconds (range)", "Over the first", "CPU seconds", "Peak MB", "Other load", "WER"]
    print(f"\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")
    for name, own in runs.items():
        seconds = [each.seconds for each in own]
        cells = [
            name,
            f"{median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})",
            f"{median(seconds) / first:.2f}×, {median(seconds) - first:+.2f} s",
            f"{median(each.cpu_seconds for each in own):.1f}",
            f"{max(each.peak_mb for each in own):,.0f}",
            f"{max(each.others_share for each in own):.0%}",
            f"{word_error_rate(utterances, own[0].lines):.2%}" if utterances else "",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def word_error_rate(utterances: list[Utterance], lines: list[str]) -> float:
    pairs = zip(utterances, lines, strict=True)
    return scoring.score([scoring.Hypothesis(each.id, each.text, line) for each, line in pairs]).wer


def converted_for_peer(folder: Path) -> Path:
    """The same weights in CTranslate2's format. Converting them also downloads them for asrkit."""
    if not (folder / "tokenizer.json").is_file():
        converter = python_for("transformers", gpu=False).with_name("ct2-transformers-converter")
        options = "--model", WHISPER, "--output_dir", folder, "--copy_files", "tokenizer.json", "--force"
        subprocess.run([converter, *options], check=True)
    return folder


def untrained_onnx(path: Path) -> Path:
    """A CTC model's time does not depend on what it has learned."""
    if not path.is_file():
        with tempfile.TemporaryDirectory() as scratch:
            settings = f"run_dir={scratch}/run", "train.max_steps=1", "train.xla=false", "data.dev=[]"
            subprocess.run([*ASRKIT, "train", "--config", "an4/conformer_ctc", *settings], check=True)
            subprocess.run(
                [*ASRKIT, "export", f"{scratch}/run", "--format", "onnx", "--out", path], check=True
            )
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["corpus", "short"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--onnx", type=Path, help="an export of your own")
    arguments = parser.parse_args()
    python = python_for("faster_whisper", gpu=False)
    kept = python.parents[1]
    peer: Command = [python, PEER, converted_for_peer(kept / "whisper-tiny")]
    ours: Command = [*ASRKIT, "transcribe", WHISPER, "--language", "en"]
    utterances = list(read_corpus("librispeech:dev-clean"))
    seconds = {each.audio.path: each.audio.probe().seconds for each in utterances}
    short = min(seconds, key=lambda path: abs(seconds[path] - SHORT_SECONDS))
    subprocess.run([*ours, short], check=True, stdout=subprocess.DEVNULL)  # Files reach the page cache.

    if arguments.only != "short":
        print(f"\n{len(utterances)} files, {sum(seconds.values()) / 60:.1f} minutes")
        commands = {f"faster-whisper, {kind}": [*peer, kind, *seconds] for kind in ("float32", "int8")}
        in_turn({"asrkit": [*ours, *seconds], **commands}, arguments.rounds, utterances)
    if arguments.only != "corpus":
        onnx = arguments.onnx or untrained_onnx(kept / "conformer_ctc.onnx")
        print(f"\nOne file of {seconds[short]:.1f} s")
        commands = {
            "importing TensorFlow and Keras": [sys.executable, "-c", "import tensorflow, keras"],
            "asrkit": [*ours, short],
            "faster-whisper, float32": [*peer, "float32", short],
            "asrkit, ONNX export of the AN4 CTC model": [*ASRKIT, "transcribe", onnx, short, "--vad", "off"],
        }
        in_turn(commands, arguments.rounds)


if __name__ == "__main__":
    main()
