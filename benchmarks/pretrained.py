"""Time fine-tuning whisper-tiny, and transcribing with it and wav2vec 2.0, beside transformers on PyTorch.

It reads train-clean-5 and dev-clean of LibriSpeech, under $ASRKIT_CORPORA or else downloaded.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from harness import contest, report
from harness.contest import Contestant
from harness.speech import RATE, VARIABLE

from asrkit.corpora import read_corpus

_OURS, _THEIRS = "harness.asrkit_pretrained", "harness.transformers_steps"
CONTESTANTS = {
    "asrkit_update_short": Contestant(f"{_OURS}:update", settings=({"short_context": True},)),
    "asrkit_update": Contestant(f"{_OURS}:update", settings=({"short_context": False},)),
    "transformers_update": Contestant(f"{_THEIRS}:update", environment="transformers"),
    "asrkit_whisper": Contestant(f"{_OURS}:whisper"),
    "transformers_whisper": Contestant(
        f"{_THEIRS}:whisper", environment="transformers", settings=({"batch": 8}, {"batch": 1})
    ),
    "asrkit_wav2vec2": Contestant(f"{_OURS}:wav2vec2"),
    "transformers_wav2vec2": Contestant(f"{_THEIRS}:wav2vec2", environment="transformers"),
}


def write_speech(folder: Path, name: str, count: int) -> float:
    """Save `count` utterances, spread evenly over the corpus, and return their seconds."""
    utterances = sorted(read_corpus(f"librispeech:{name}"), key=lambda utterance: utterance.id)
    chosen = utterances[:: len(utterances) // count][:count]
    audio = [utterance.load(RATE) for utterance in chosen]
    np.savez(folder / f"{name}.npz", *audio, texts=[utterance.text.lower() for utterance in chosen])
    return sum(map(len, audio)) / RATE


def main() -> None:
    options = contest.parse_options(__doc__, CONTESTANTS)
    with tempfile.TemporaryDirectory() as folder:
        os.environ[VARIABLE] = folder
        train, dev = (
            write_speech(Path(folder), "train-clean-5", 4),
            write_speech(Path(folder), "dev-clean", 8),
        )
        outcome = contest.run(CONTESTANTS, options)
    results = outcome["results"]
    comparisons: dict[str, dict[str, float]] = {"speedup": {}, "times_real_time": {}}
    for name, result in results.items():
        comparisons["times_real_time"][name] = (train if "update" in name else dev) / result["step_seconds"]
        peer = name.replace("asrkit", "transformers").removesuffix("_short")
        if peer != name and peer in results:
            comparisons["speedup"][name] = results[peer]["step_seconds"] / result["step_seconds"]
    outcome["audio_seconds"] = {"update": train, "transcription": dev}
    report.show(outcome, comparisons, memory="peak", as_json=options.json)


if __name__ == "__main__":
    main()
