"""Export a model with `--format transformers`, and score it on a corpus in asrkit and in transformers.

A Whisper model is also converted by CTranslate2, and scored in faster-whisper, with and without timestamps.
Every search has the model's own beam, and is in float32. The rows are printed as Markdown.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness.environments import python_for

import asrkit
from asrkit import scoring
from asrkit.corpora import read_corpus

COMMAND = Path(__file__).parent / "harness" / "exported_command.py"
RATE = 16000


def run(*words: object) -> str:
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.run(
        list(map(str, words)), check=True, stdout=subprocess.PIPE, env=environment
    ).stdout.decode()


def convert(python: Path, export: Path, out: Path) -> None:
    converter = python.with_name("ct2-transformers-converter")
    run(
        converter,
        "--model",
        export,
        "--output_dir",
        out,
        "--copy_files",
        "tokenizer.json",
        "preprocessor_config.json",
    )


def transcripts(model: str, waveforms: list[np.ndarray], python: Path, scratch: Path) -> dict[str, list[str]]:
    export, arrays = scratch / "export", scratch / "waveforms.npz"
    recognizer = asrkit.load(model, own_lm=False)
    asrkit.export.export_model(recognizer.model, recognizer.tokenizer, export, format="transformers")
    texts = {"asrkit": [each.text for each in recognizer.transcribe_batch(waveforms, RATE)]}
    np.savez(arrays, *waveforms)
    file = export / "generation_config.json"
    generation = json.loads(file.read_bytes()) if file.exists() else {}
    options = ["--beam", generation.get("num_beams", 1)]
    texts["transformers"] = json.loads(run(python, COMMAND, "transformers", export, arrays, *options))
    if json.loads((export / "config.json").read_bytes())["model_type"] == "whisper":
        convert(python, export, scratch / "ct2")
        options += ["--language", generation["language"]] if "language" in generation else []
        for runtime in "faster-whisper", "faster-whisper, timestamps":
            texts[runtime] = json.loads(run(python, COMMAND, runtime, scratch / "ct2", arrays, *options))
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model folder, a run folder or a Hugging Face id")
    parser.add_argument("corpus")
    parser.add_argument("--every", type=int, default=1, help="score only every nth utterance")
    parser.add_argument("--python", type=Path, help="one that has transformers, PyTorch and faster-whisper")
    arguments = parser.parse_args()
    utterances = list(read_corpus(arguments.corpus))[:: arguments.every]
    python = arguments.python or python_for("transformers", gpu=False)
    with tempfile.TemporaryDirectory() as scratch:
        texts = transcripts(arguments.model, [each.load(RATE) for each in utterances], python, Path(scratch))
    print(f"{len(utterances)} utterances", file=sys.stderr)
    print("| Runtime | WER | CER | Transcripts equal to asrkit's |\n|---|--:|--:|--:|")
    for runtime, found in texts.items():
        pairs = zip(utterances, found, strict=True)
        score = scoring.score([scoring.Hypothesis(each.id, each.text, text) for each, text in pairs])
        same = sum(
            ours.split() == theirs.split() for ours, theirs in zip(texts["asrkit"], found, strict=True)
        )
        print(f"| {runtime} | {score.wer:.2%} | {score.cer:.2%} | {same} of {len(found)} |")


if __name__ == "__main__":
    main()
