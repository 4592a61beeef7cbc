"""The real speech that benchmarks/pretrained.py hands to every contestant."""

import os
from pathlib import Path

import numpy as np

RATE = 16000
VARIABLE = "ASRKIT_BENCH_SPEECH"
WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
LEARNING_RATE = 1e-5


def read_speech(name: str) -> tuple[list[np.ndarray], list[str]]:
    saved = np.load(Path(os.environ[VARIABLE], f"{name}.npz"))
    texts = saved["texts"].tolist()
    return [saved[f"arr_{index}"] for index in range(len(texts))], texts


def word_count(transcripts: list[str]) -> int:
    """What a transcribing step returns in place of a loss, to show that contestants did the same work."""
    return len(" ".join(transcripts).split())
