"""A run that is small enough to start many times over."""

import json

from tests.data.tones import write_tones


def write_config(folder):
    """A Conformer-CTC with dropout, SpecAugment and speed perturbation, whose epochs last a few updates."""
    encoder = {"dim": 16, "layers": 1, "heads": 2, "kernel_size": 3, "subsampling": 2}
    settings = {
        "devices": "cpu",
        "data": {
            "train": str(write_tones(folder / "train", 24)),
            "dev": str(write_tones(folder / "dev", 5, seed=1, prefix="dev")),
            "cache_dir": str(folder / "cache"),
            "max_skipped_share": 0.5,
            "buckets": 2,
        },
        "tokenizer": {"kind": "characters"},
        "model": {"frontend": {"mels": 16}, "encoder": encoder | {"subsampling_kind": "conv1d"}, "ctc": {}},
        "optimizer": {"name": "adamw"},
        "train": {"max_steps": 120, "batch_seconds": 1.5, "xla": False}
        | {"log_every": 1, "checkpoint_every": 7, "eval_every": 40},
    }
    (folder / "tiny.yaml").write_text(json.dumps(settings))
    return folder / "tiny.yaml"
