"""Compare whisper-tiny's word times with transformers' token timestamps, on LibriSpeech dev-clean.

Only utterances in which both write the same words count.
"""

import argparse
import json
import subprocess
from pathlib import Path

import numpy as np
from harness.environments import python_for
from harness.speech import WHISPER

import asrkit
from asrkit.corpora import read_corpus

PEER = Path(__file__).parent / "harness" / "transformers_word_times.py"
TOLERANCE_MS = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth utterance")
    utterances = list(read_corpus("librispeech:dev-clean"))[:: parser.parse_args().every]
    files = [each.audio.path for each in utterances if each.audio.probe().seconds <= 30]
    lines = subprocess.check_output([python_for("transformers", gpu=False), PEER, WHISPER, *files], text=True)
    transcripts = asrkit.load(WHISPER, language="en").transcribe_files(files)

    same, differences = 0, []
    for transcript, theirs in zip(transcripts, map(json.loads, lines.splitlines()), strict=True):
        if [word.text for word in transcript.words] == [word["word"] for word in theirs]:
            same += 1
            pairs = zip(transcript.words, theirs, strict=True)
            differences += [(ours.start - word["start"], ours.end - word["end"]) for ours, word in pairs]
    milliseconds = np.abs(1000 * np.array(differences)).round()
    print(f"{same} of {len(files)} utterances have the same words, {len(differences):,} in all.")
    for name, column in zip(("Starts", "Ends", "Both"), (*milliseconds.T, milliseconds.max(1)), strict=True):
        near, equal = np.mean(column <= TOLERANCE_MS), np.mean(column == 0)
        print(f"{name}: {near:.1%} within {TOLERANCE_MS} ms, {equal:.1%} equal")


if __name__ == "__main__":
    main()
