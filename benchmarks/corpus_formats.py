"""How the time and memory of preparing Parquet and tar grow with ten times the corpus.

Each corpus is one shard, and the Parquet file one row group, so a reader that held either would show it.
The larger one stores each recording ten times. Each runs in a fresh process, whose start-up counts.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from asrkit.corpora import read_corpus

PREPARE = """
import sys, asrkit.data
shards = asrkit.data.prepare(sys.argv[1], out=sys.argv[2])
sys.exit(len(shards) != int(sys.argv[3]))
"""
FORMATS = ("parquet", "tar", "tar.gz")


def write_shard(path: Path, corpus: str, utterances: int, copies: int) -> None:
    chosen = list(itertools.islice(read_corpus(corpus), utterances))
    rows = (
        (f"{each.id}-{copy}", Path(each.audio.path), each.text) for copy in range(copies) for each in chosen
    )
    if path.suffix == ".parquet":
        import pyarrow.parquet

        cells = [
            {"id": name, "audio": {"bytes": file.read_bytes()}, "text": text} for name, file, text in rows
        ]
        # A reader must hold a whole page. pyarrow checks a page's size only after each batch of values.
        table = pyarrow.Table.from_pylist(cells)
        pyarrow.parquet.write_table(table, path, use_dictionary=False, write_batch_size=16)
        return
    options = {"mode": "w:gz", "compresslevel": 1} if path.suffix == ".gz" else {"mode": "w"}
    with tarfile.open(path, **options) as archive:
        for name, file, text in rows:
            archive.add(file.resolve(), name + file.suffix)
            member = tarfile.TarInfo(f"{name}.txt")
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))


def measure(format: str, corpus: str, utterances: int, copies: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        shard = Path(scratch, f"shard.{format}")
        # A child's peak memory starts from its parent's, so this process must stay small.
        writer = multiprocessing.Process(target=write_shard, args=(shard, corpus, utterances, copies))
        writer.start()
        writer.join()
        command = [sys.executable, "-c", PREPARE, shard, Path(scratch, "out"), str(utterances * copies)]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        if status:
            sys.exit(f"Preparing did not give {utterances * copies} utterances.")
        return {
            "shard_mb": shard.stat().st_size / 2**20,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "peak_mb": usage.ru_maxrss / 1024,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", default="$ASRKIT_CORPORA/LibriSpeech/train-clean-5")
    parser.add_argument("--utterances", type=int, default=300, help="In the smaller corpus.")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    corpus = os.path.expandvars(arguments.corpus)
    for format in arguments.formats:
        small, large = (measure(format, corpus, arguments.utterances, copies) for copies in (1, 10))
        time, memory = (large[name] / small[name] for name in ("cpu_seconds", "peak_mb"))
        if arguments.json:
            growth = {"cpu_seconds": time, "memory": memory}
            print(json.dumps({"format": format, "corpus": small, "ten_times": large, "growth": growth}))
            continue
        for row in small, large:
            print(format, "of {shard_mb:.0f} MB: {cpu_seconds:.1f} s CPU, {peak_mb:.0f} MB".format(**row))
        print(f"Ten times the corpus: {time:.1f}x the CPU time, {memory:.2f}x the memory")


if __name__ == "__main__":
    main()
