"""The input pipeline alone, in seconds of audio per second of wall time and per second of CPU time.

The shards have just been written, so they are read from the page cache. Noise and rooms are synthetic.
"""

import argparse
import json
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import soundfile

from asrkit.data import Noise, Reverb, Split, TrainingData, prepare
from asrkit.text import train_tokenizer


def sound_folder(folder: Path, envelope: np.ndarray) -> Path:
    folder.mkdir()
    soundfile.write(
        folder / "0.wav", np.random.default_rng(0).normal(0, 0.1, len(envelope)) * envelope, 16000
    )
    return folder


def measure(data: TrainingData, split: Split, duration: float) -> dict[str, float]:
    with closing(data.updates(split)) as updates:
        for _ in range(5):
            next(updates)
        audio, started, cpu = 0.0, time.perf_counter(), time.process_time()
        while time.perf_counter() - started < duration:
            audio += next(updates).seconds
        return {
            "times_real_time": audio / (time.perf_counter() - started),
            "times_real_time_per_core": audio / (time.process_time() - cpu),
            "resident_mb": psutil.Process().memory_info().rss / 2**20,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", default="$ASRKIT_CORPORA/LibriSpeech/train-clean-5")
    parser.add_argument("--batch-seconds", type=float, default=120)
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--duration", type=float, default=5, help="seconds to time each case for")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()

    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        shards = prepare(os.path.expandvars(arguments.corpus), cache_dir=scratch)
        common = {"tokenizer": train_tokenizer(shards.texts), "batch_seconds": arguments.batch_seconds}
        speed = {"speed_factors": (0.9, 1.0, 1.1)}
        sounds = {
            "noise": Noise(sound_folder(Path(scratch, "noise"), np.ones(60 * 16000)), 0.5),
            "reverb": Reverb(sound_folder(Path(scratch, "rooms"), np.geomspace(1, 1e-3, 8000)), 0.5),
        }
        for name, options in {"plain": {}, "speed": speed, "speed_noise_reverb": speed | sounds}.items():
            data = TrainingData([shards], cache_dir=scratch, **common, **options)
            results[name] = measure(data, Split(arguments.replicas), arguments.duration)
    if arguments.json:
        print(json.dumps(results))
        return
    for name, row in results.items():
        print(
            "{}: {times_real_time:,.0f}x real time, {times_real_time_per_core:,.0f}x per core, "
            "{resident_mb:.0f} MB".format(name, **row)
        )


if __name__ == "__main__":
    main()
