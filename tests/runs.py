"""Whole runs in this process, on a corpus of tones."""

import contextlib
import json
import logging

import safetensors.numpy
import soundfile
import yaml

from asrkit.training import train
from tests import tiny

TEXTS = ["abc d", "ea", "b", "dd a", "cab", "e e", "bcde", "ad", "ca b", "deab", "ac", "be"]


def write_corpus(folder, name, texts, first_seed=0):
    rows = []
    for number, text in enumerate(texts):
        file = folder / f"{name}-{number}.wav"
        known = "".join(character for character in text.lower() if character in "abcde ")
        soundfile.write(file, tiny.speech(known, first_seed + number), 16000)
        rows.append(json.dumps({"audio_filepath": file.name, "text": text}) + "\n")
    (folder / f"{name}.jsonl").write_text("".join(rows))
    return folder / f"{name}.jsonl"


def write_config(folder, texts=TEXTS, **sections):
    """A config for a few updates of a tiny CTC model, with dropout and augmentation on."""
    settings = {
        "run_dir": str(folder / "run"),
        "devices": "cpu",
        "data": {
            "train": str(write_corpus(folder, "train", texts)),
            "dev": str(write_corpus(folder, "dev", ["ab", "cde", "e a"], 50)),
            "buckets": 1,
        },
        "tokenizer": {"kind": "characters"},
        "model": {"frontend": {"mels": 16}, "encoder": tiny.ENCODERS["transformer"], "ctc": {}},
        "optimizer": {"name": "adamw", "lr": 0.01, "schedule": "constant", "warmup_steps": 1},
        "train": {"max_steps": 4, "batch_seconds": 2, "xla": False, "log_every": 1, "checkpoint_every": 2},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings | sections))
    return folder / "config.yaml"


def read_lines(path, having=None):
    rows = map(json.loads, path.read_text().splitlines())
    return [row for row in rows if having is None or having in row]


def curve(run_dir):
    """metrics.jsonl, less what depends on the machine."""
    measured = "audio_rate", "update_seconds", "data_wait_share", "peak_memory_bytes", "peak_gpu_memory_bytes"
    return [
        {key: x for key, x in row.items() if key not in measured}
        for row in read_lines(run_dir / "metrics.jsonl")
    ]


def run(config, *overrides, callbacks=()):
    return train(config, overrides, callbacks=callbacks)


@contextlib.contextmanager
def logged():
    """Yields a list that fills with asrkit's messages."""
    messages = []
    handler = logging.Handler()
    handler.emit = lambda record: messages.append(record.getMessage())
    logger = logging.getLogger("asrkit")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield messages
    finally:
        logger.removeHandler(handler)


def stored_weights(folder):
    files = [folder / "weights.safetensors", *folder.glob("frozen.safetensors")]
    return {name: x for file in files for name, x in safetensors.numpy.load_file(file).items()}


def newest_checkpoint(run_dir):
    return max((run_dir / "checkpoints").glob("step-*"))
