"""Store what a release writes, in tests/release/COMMIT. Run it once, with that release's code:

    git worktree add ../release 8bbffe0
    PYTHONPATH=../release/src python -m tests.release.make_fixtures 8bbffe0

A release's folder is never made again by later code: that it still opens is what the tests show. This script
covers the formats that are new in the latest release.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import soundfile
import yaml

import asrkit
from asrkit.data import prepare
from asrkit.export import export_model
from asrkit.finetuning import finetune
from asrkit.labelling import label
from asrkit.store import load_model
from asrkit.training import Callback, train
from tests.release.probes import PROBES, WRITTEN_IN, losses, speech
from tests.store import checkpoints

OUT = Path(__file__).absolute().parent / sys.argv[1]
TEXTS = {"train": ["abc d", "ea", "b", "dd a", "cab", "e e", "bcde", "ad"], "more": ["ab", "cde", "da", "ce"]}
STOP, END = 2, 5

# A large epsilon keeps Adam from blowing up rounding errors where the true gradient is 0.
_SHARED = ["devices=cpu", "optimizer.epsilon=1e-4", "train.xla=false", "train.log_every=1"]
_SHARED += [f"train.max_steps={END}", f"train.checkpoint_every={STOP}", f"train.eval_every={STOP}"]
RUNS = {
    "tdt": {
        "data": {"train": ["train", "more"], "dev_share": 0.25},
        "tokenizer": {"kind": "characters", "case": "lower", "language": "tr"},
        "model": {
            "frontend": {"mels": 16},
            "encoder": {"type": "fastconformer", "dim": 8, "layers": 2, "heads": 2, "subsampling": 4},
            "transducer": {"type": "tdt", "predictor_dim": 8, "joint_dim": 8, "band_width": 3},
        },
        "optimizer": {"name": "muon", "schedule": "wsd", "decay_share": 0.5},
        "train": {"batch_seconds": 1.2, "precision": "auto"},
    },
    "frozen": {
        "init_from": "published",
        "data": {"train": "train"},
        "finetune": {"freeze": ["frontend"], "lora": {"rank": 2}},
        "train": {"batch_seconds": 1.2},
    },
}


class CopyAsAKillLeavesIt(Callback):
    def on_update(self, run, metrics):
        if run.step == STOP + 1:
            copy = OUT / "runs" / run.config.run_dir.name
            shutil.copytree(run.config.run_dir, copy, ignore=shutil.ignore_patterns("tensorboard"))


class WaitForTheFiles(Callback):
    def on_update(self, run, metrics):
        folder = run.config.run_dir
        while run.step == STOP + 1 and not (folder / "model").exists():
            os.sched_yield()


def write_shards():
    for name, texts in TEXTS.items():
        rows = []
        for number, text in enumerate(texts):
            soundfile.write(f"{name}-{number}.wav", speech(text, number + len(name) * 3), 16000)
            row = {"audio_filepath": f"{name}-{number}.wav", "text": text, "language": "en"}
            rows.append(json.dumps(row) + "\n")
        Path(f"{name}.jsonl").write_text("".join(rows))
        shutil.copytree(prepare(f"{name}.jsonl", out=name).path, OUT / name)


def keep_end(run):
    folder, name = run.config.run_dir, run.config.run_dir.name
    shutil.copy(folder / f"checkpoints/step-{END:08d}/weights.safetensors", OUT / f"ends/{name}.safetensors")
    shutil.copy(folder / "metrics.jsonl", OUT / "ends" / f"{name}.jsonl")


def write_runs():
    callbacks = [WaitForTheFiles(), CopyAsAKillLeavesIt()]
    shutil.copytree(checkpoints.write(Path("published"), checkpoints.wav2vec2()), OUT / "published")
    shutil.copytree(
        checkpoints.write(Path("whisper"), checkpoints.whisper(decoder_layers=1)), OUT / "whisper"
    )
    (OUT / "ends").mkdir()
    for name, settings in RUNS.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(settings))
        shutil.copy(f"{name}.yaml", OUT)
        keep_end(train(f"{name}.yaml", _SHARED, callbacks=callbacks))
    keep_end(finetune("whisper", "train", "runs/tuned", overrides=_SHARED, callbacks=callbacks).run)


def write_outputs():
    paths = [f"runs/{name}" for name in (*RUNS, "tuned")] + [f"runs/frozen/checkpoints/step-{STOP:08d}"]
    expected = {"losses": {path: losses(load_model(OUT / path)[0]) for path in paths}, "overrides": _SHARED}
    export_model(*load_model("runs/frozen"), OUT / "exports" / "transformers", format="transformers")
    expected["losses"]["exports/transformers"] = losses(load_model(OUT / "exports" / "transformers")[0])
    export_model(*load_model("runs/frozen"), OUT / "exports" / "frozen.onnx", format="onnx")
    exported = asrkit.load(OUT / "exports" / "frozen.onnx")
    expected["texts"] = [each.text for each in exported.transcribe_batch(PROBES, 16000)]

    soundfile.write("talk.flac", np.concatenate(PROBES), 16000)
    label(asrkit.load("runs/frozen"), "talk.flac", "labelled", min_confidence=0)
    shutil.copytree("labelled", OUT / "labelled")
    shutil.copy("talk.flac", OUT)
    (OUT / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    WRITTEN_IN.mkdir()
    os.chdir(WRITTEN_IN)
    os.environ["ASRKIT_CACHE"] = str(WRITTEN_IN / "cache")
    try:
        write_shards()
        write_runs()
        write_outputs()
    finally:
        shutil.rmtree(WRITTEN_IN)
