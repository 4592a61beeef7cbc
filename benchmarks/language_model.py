"""How long a 3-gram ARPA file takes to load, the first time and from the cache.

The model is synthetic: random words, in random n-grams. Each load runs in a fresh process, whose start-up
counts, and ends with the scorer that a beam search uses.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

LOAD = """
import string, sys
from asrkit.text import CharacterTokenizer, NGramModel, NGramScorer
NGramScorer(NGramModel(sys.argv[1]), CharacterTokenizer(["<blank>", " ", *string.ascii_lowercase]))
"""


def write_arpa(path: Path, ngrams: int) -> None:
    rng, size = np.random.default_rng(0), ngrams // 50
    letters = rng.integers(ord("a"), ord("z") + 1, (size, 9), np.uint8)
    words = np.array(["<s>", "</s>", *(row.tobytes().decode() for row in letters[2:])], object)
    counts = [size, ngrams * 2 // 5, ngrams - ngrams * 2 // 5 - size]
    with path.open("w") as file:
        file.write("\\data\\\n" + "".join(f"ngram {n}={count}\n" for n, count in enumerate(counts, 1)))
        for order, count in enumerate(counts, 1):
            file.write(f"\n\\{order}-grams:\n")
            line = "{:.6f}\t" + " ".join(["{}"] * order) + ("\t-0.5\n" if order < 3 else "\n")
            for start in range(0, count, 100_000):
                rows = np.arange(start, min(start + 100_000, count))
                columns = [rows % size, rows // size, rng.integers(size, size=len(rows))][:order]
                probabilities = rng.uniform(-6, 0, len(rows)).tolist()
                file.writelines(map(line.format, probabilities, *(words[ids] for ids in columns)))
        file.write("\n\\end\\\n")


def measure(path: Path, cache: Path) -> dict[str, float]:
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", LOAD, path], env=os.environ | {"ASRKIT_CACHE": str(cache)}
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("Loading failed.")
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_mb": usage.ru_maxrss / 1024,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ngrams", type=int, default=10_000_000)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        path, cache = Path(scratch, "model.arpa"), Path(scratch, "cache")
        write_arpa(path, arguments.ngrams)
        loads = {name: measure(path, cache) for name in ("first", "second", "third")}
        arpa_mb = path.stat().st_size / 1e6
        cache_mb = sum(file.stat().st_size for file in cache.rglob("*.npz")) / 1e6
    if arguments.json:
        print(json.dumps({"ngrams": arguments.ngrams, "arpa_mb": arpa_mb, "cache_mb": cache_mb, **loads}))
        return
    print(f"{arguments.ngrams:,} n-grams: {arpa_mb:.0f} MB as ARPA, {cache_mb:.0f} MB in the cache")
    for name, load in loads.items():
        print(name, "load: {seconds:.1f} s ({cpu_seconds:.1f} s CPU), {peak_mb:.0f} MB".format(**load))


if __name__ == "__main__":
    main()
