"""How fast a corpus is prepared, and how time and memory grow with ten times as much of it.

Each size runs in a fresh process, whose start-up counts. The larger corpus lists each file ten times.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from asrkit.corpora import read_corpus
from asrkit.data import Shards

PREPARE = "import sys, asrkit.data; asrkit.data.prepare(sys.argv[1], out=sys.argv[2])"


def measure(corpus: str, copies: int, scratch: Path) -> dict[str, float]:
    manifest, out = scratch / "corpus.jsonl", scratch / "shards"
    with manifest.open("w") as lines:
        for copy in range(copies):
            for utterance in read_corpus(corpus):
                row = {"id": f"{utterance.id}-{copy}", "text": utterance.text}
                print(json.dumps(row | {"audio_filepath": utterance.audio.path}), file=lines)
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", PREPARE, manifest, out])
    _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    if status:
        sys.exit("Preparing failed.")
    audio_seconds = Shards(out).seconds
    shutil.rmtree(out)
    return {
        "hours": audio_seconds / 3600,
        "seconds": seconds,
        "cpu_seconds": cpu_seconds,
        "times_real_time": audio_seconds / seconds,
        "peak_mb": usage.ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", default="$ASRKIT_CORPORA/LibriSpeech/train-clean-5")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measure(os.path.expandvars(arguments.corpus), n, Path(scratch)) for n in (1, 10))
    growth = {"time": large["seconds"] / small["seconds"], "memory": large["peak_mb"] / small["peak_mb"]}
    if arguments.json:
        print(json.dumps({"corpus": small, "ten_times": large, "growth": growth}))
        return
    for row in small, large:
        print(
            "{hours:.1f} h in {seconds:.1f} s ({cpu_seconds:.1f} s CPU): "
            "{times_real_time:,.0f}x real time, {peak_mb:.0f} MB".format(**row)
        )
    print("Ten times the corpus: {time:.1f}x the time, {memory:.2f}x the memory".format(**growth))


if __name__ == "__main__":
    main()
