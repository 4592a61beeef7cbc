"""Phrases joined from the bank of words that `scripts/make_word_bank.py` synthesises."""

import hashlib
import json
import os
from importlib import resources
from pathlib import Path

import numpy as np
import soundfile
from filelock import FileLock

from asrkit._console import log
from asrkit._files import atomic_folder
from asrkit.errors import DataError

_BANK = resources.files("asrkit.quickstart")
_VERSION = 1  # Part of the folder's name: raise it when the way of joining words changes.
_PHRASES = {"train": 1024, "dev": 120}
_WORDS_PER_PHRASE = 2, 5
_PAUSE_SECONDS = 0.04, 0.16
_GAIN_DECIBELS = -12.0, 0.0
_NOISE_DECIBELS = -66.0, -54.0


def _join(clips: list[np.ndarray], rate: int, rng: np.random.Generator) -> np.ndarray:
    pauses = [np.zeros(int(seconds * rate)) for seconds in rng.uniform(*_PAUSE_SECONDS, len(clips) + 1)]
    parts = [part for pair in zip(pauses, clips, strict=False) for part in pair]
    speech = np.concatenate([*parts, pauses[-1]]) * 10 ** (rng.uniform(*_GAIN_DECIBELS) / 20)
    return speech + rng.standard_normal(len(speech)) * 10 ** (rng.uniform(*_NOISE_DECIBELS) / 20)


def _write(folder: Path, index: dict) -> None:
    with (_BANK / "words.opus").open("rb") as file:
        bank, rate = soundfile.read(file, dtype="float32")
    rng = np.random.default_rng(0)
    for split, phrases in _PHRASES.items():
        (folder / split).mkdir()
        voices = [voice for voice in index["voices"] if voice["split"] == split]
        with (folder / f"{split}.jsonl").open("w", encoding="utf-8") as manifest:
            for number in range(phrases):
                voice = voices[number % len(voices)]
                length = rng.integers(*_WORDS_PER_PHRASE, endpoint=True)
                words = rng.choice(len(index["words"]), length, replace=False)
                samples = _join([bank[slice(*voice["spans"][word])] for word in words], rate, rng)
                name = f"{split}/{split}-{number:04d}.flac"
                soundfile.write(folder / name, samples, rate, "PCM_16")
                row = {
                    "audio_filepath": name,
                    "duration": round(len(samples) / rate, 4),
                    "text": " ".join(index["words"][word] for word in words),
                    "speaker": f"{voice['variant']}-{voice['accent']}",
                }
                manifest.write(json.dumps(row) + "\n")


def build_corpus(folder: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The train and dev manifests of the quickstart corpus. The dev voices do not occur in training.

    The first call writes the corpus into a new folder inside `folder`; later calls find it there.
    """
    index = (_BANK / "words.json").read_bytes()
    corpus = Path(folder) / f"synthetic-words-{_VERSION}-{hashlib.sha256(index).hexdigest()[:6]}"
    train, dev = corpus / "train.jsonl", corpus / "dev.jsonl"
    try:
        corpus.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(corpus.with_name(f".{corpus.name}.lock")):
            if not (train.exists() and dev.exists()):
                log.info("Joining synthetic words into phrases, in %s", corpus)
                with atomic_folder(corpus) as partial:
                    _write(partial, json.loads(index))
    except OSError as error:
        raise DataError(
            f"The quickstart corpus cannot be written in {folder}: {error}. Choose another folder."
        ) from error
    return train, dev
