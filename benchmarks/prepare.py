"""How fast a corpus is prepared, and how time and memory grow with ten times as much of it.

Each size runs in a fresh process, whose start-up counts. The larger corpus lists each file ten times.
Last come four uncut recordings of an hour each, made of the corpus's speech.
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

import soundfile

from asrkit.corpora import read_corpus
from asrkit.data import Shards

PREPARE = "import sys, asrkit.data; asrkit.data.prepare(sys.argv[1], out=sys.argv[2])"


def listed(corpus: str, copies: int) -> list[dict[str, str]]:
    return [
        {"id": f"{utterance.id}-{copy}", "text": utterance.text, "audio_filepath": utterance.audio.path}
        for copy in range(copies)
        for utterance in read_corpus(corpus)
    ]


def uncut(corpus: str, scratch: Path) -> list[dict[str, str]]:
    utterances, paths = itertools.cycle(read_corpus(corpus)), [scratch / f"{n}.flac" for n in range(4)]
    for path in paths:
        with soundfile.SoundFile(path, "w", 16000, 1) as file:
            while file.frames < 3600 * 16000:
                file.write(next(utterances).load())
    return [{"text": "an hour of speech", "audio_filepath": str(path)} for path in paths]


def measure(rows: list[dict[str, str]], scratch: Path) -> dict[str, float]:
    manifest, out = scratch / "corpus.jsonl", scratch / "shards"
    manifest.write_text("".join(json.dumps(row) + "\n" for row in rows))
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
        corpus, folder = os.path.expandvars(arguments.corpus), Path(scratch)
        small, large = (measure(listed(corpus, copies), folder) for copies in (1, 10))
        hours = measure(uncut(corpus, folder), folder)
    growth = {"time": large["seconds"] / small["seconds"], "memory": large["peak_mb"] / small["peak_mb"]}
    if arguments.json:
        print(json.dumps({"corpus": small, "ten_times": large, "growth": growth, "uncut": hours}))
        return
    for name, row in ("The corpus", small), ("Ten times", large), ("Four uncut hours", hours):
        print(
            f"{name}:",
            "{hours:.1f} h in {seconds:.1f} s ({cpu_seconds:.1f} s CPU): "
            "{times_real_time:,.0f}x real time, {peak_mb:.0f} MB".format(**row),
        )
    print("Ten times the corpus: {time:.1f}x the time, {memory:.2f}x the memory".format(**growth))


if __name__ == "__main__":
    main()
