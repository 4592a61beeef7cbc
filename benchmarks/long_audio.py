"""WER on a corpus's utterances, and on the same joined into one file; and memory for ten times that file.

Each row runs in a fresh process, whose peak memory counts.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from asrkit.corpora import read_corpus

RATE = 16000
LINE = (
    "{audio:<12}{minutes:6.1f} min  WER {wer:6.2%} (S {substitutions}, D {deletions}, I {insertions})  "
    "{cpu_seconds:.0f} CPU s  {peak_mb:,.0f} MB"
)


def join(corpus: str, copies: int, scratch: Path) -> Path:
    """Write the utterances end to end, with nothing between them, and a manifest of that one file."""
    audio, manifest, texts = scratch / f"{copies}.flac", scratch / f"{copies}.jsonl", []
    with soundfile.SoundFile(audio, "w", RATE, 1) as file:
        for utterance in list(read_corpus(corpus)) * copies:
            file.write(utterance.load(RATE))
            texts.append(utterance.text)
    manifest.write_text(json.dumps({"audio_filepath": str(audio), "text": " ".join(texts)}))
    return manifest


def measure(model: str, corpus: str | Path, options: list[str]) -> dict[str, float]:
    command = [sys.executable, "-m", "asrkit", "evaluate", model, corpus, "--json", *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("Evaluating failed.")
    result = json.loads(output)
    errors = {name: result[name] for name in ("wer", "substitutions", "deletions", "insertions")}
    costs = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "peak_mb": usage.ru_maxrss / 1024}
    return {"minutes": result["seconds"] / 60, **errors, **costs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `asrkit evaluate`.")
    parser.add_argument("model")
    parser.add_argument("corpus", nargs="?", default="$ASRKIT_CORPORA/LibriSpeech/dev-clean")
    parser.add_argument("--copies", type=int, nargs="+", default=[0, 1, 10], help="0 is the corpus itself")
    parser.add_argument("--json", action="store_true")
    arguments, options = parser.parse_known_args()
    corpus = os.path.expandvars(arguments.corpus)
    with tempfile.TemporaryDirectory() as scratch:
        for copies in arguments.copies:
            row = measure(arguments.model, join(corpus, copies, Path(scratch)) if copies else corpus, options)
            name = f"joined x{copies}" if copies else "utterances"
            row |= {"audio": name}
            print(json.dumps(row) if arguments.json else LINE.format(**row), flush=True)


if __name__ == "__main__":
    main()
