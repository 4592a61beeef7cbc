"""What a Zipformer costs, and what each of its recipe's parts adds.

python benchmarks/zipformer.py update    # Zipformer-M beside Conformer-L, on 4 × 10 s
python benchmarks/zipformer.py parts     # on AN4, over two seeds, which run side by side with one thread each
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from asrkit_update import make_update
from recipes import train

TIMED_UPDATES, PART_UPDATES = 3, 1000
MODELS = {  # Each with its recipe's optimizer and transducer.
    "Zipformer-M": (
        {"type": "zipformer"},
        {"predictor": "stateless", "predictor_dim": 512, "joint_dim": 512},
        "scaled_adam",
    ),
    "Conformer-L": (
        {"type": "conformer", "dim": 512, "layers": 17, "heads": 8},
        {"predictor_dim": 640, "joint_dim": 640},
        "adamw",
    ),
}
_MUON = "optimizer={name: muon, lr: 6e-3, schedule: cosine}"
_ONE_VIEW = "model.ctc.consistency_weight=0"
PARTS = {
    "Conformer, Muon": ("an4/conformer_ctc",),
    "Zipformer, Muon": ("an4/zipformer", _ONE_VIEW, _MUON),
    "Zipformer, ScaledAdam and Eden": ("an4/zipformer", _ONE_VIEW),
    "the same, with CR-CTC": ("an4/zipformer",),
}


def time_update(name: str) -> tuple[float, float]:
    encoder, transducer, rule = MODELS[name]
    started, update = time.perf_counter(), make_update(encoder=encoder, transducer=transducer, rule=rule)
    times = []
    for _ in range(1 + TIMED_UPDATES):
        update()
        times.append(time.perf_counter() - started)
        started = time.perf_counter()
    return statistics.median(times[1:]), times[0]


def update(out: Path) -> None:
    print("| Model | Update | Start to first |\n|---|--:|--:|")
    for name in MODELS:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            seconds, first = process.submit(time_update, name).result()
        print(f"| {name} | {seconds:.2f} s | {first:.0f} s |", flush=True)


def parts(out: Path) -> None:
    os.environ |= {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1"}
    length = f"train={{max_steps: {PART_UPDATES}, eval_every: {PART_UPDATES}, average_steps: 200}}"

    def runs(seed: int) -> list[tuple[float, float]]:
        found = []
        for number, (recipe, *settings) in enumerate(PARTS.values()):
            warm_up = [f"model.encoder.warmup_steps={PART_UPDATES // 10}"] * ("zipformer" in recipe)
            lines = train(recipe, out / f"part-{number}-{seed}", f"seed={seed}", length, *settings, *warm_up)
            seconds = statistics.median(line["update_seconds"] for line in lines if "update_seconds" in line)
            found.append((min(lines[-1]["dev_wer"], lines[-1]["dev_wer_averaged"]), seconds))
        return found

    print("| | Dev WER by seed | Mean | Update |\n|---|--:|--:|--:|")
    with ThreadPoolExecutor(2) as threads:
        for name, *by_seed in zip(PARTS, *threads.map(runs, range(2)), strict=True):
            rates, seconds = zip(*by_seed, strict=True)
            listed = ", ".join(f"{rate:.1%}" for rate in rates)
            print(f"| {name} | {listed} | {statistics.mean(rates):.1%} | {statistics.mean(seconds):.2f} s |")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (update, parts)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    arguments = parser.parse_args()
    tasks[arguments.task](arguments.out)
