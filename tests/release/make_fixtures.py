"""Store what a release writes and offers, in tests/release/VERSION. Run it once, with that release's code:

    git worktree add ../release ab1ade7
    PYTHONPATH=../release/src python -m tests.release.make_fixtures [files] [surface]

A release's folder is never made again by later code: that it still opens is what the tests show.
"""

import json
import os
import shutil
import sys
import typing
from pathlib import Path

import keras
import pydantic
import soundfile
import yaml

import asrkit
from asrkit import encoders, layers, models
from asrkit.config import Config
from asrkit.data import prepare
from asrkit.export import export_model
from asrkit.store import load_model, save_model
from asrkit.text import train_tokenizer
from asrkit.training import Callback, train
from tests.release import surface
from tests.release.probes import PROBES, WRITTEN_IN, losses, resolved, resolved_recipe, speech, transcripts
from tests.store import checkpoints

OUT = Path(__file__).parent / asrkit.__version__
TEXTS = {"train": ["abc d", "ea", "b", "dd a", "cab", "e e", "bcde", "ad"], "dev": ["ab", "cde"]}
STOP, END = 2, 5

_SHARED = {
    "devices": "cpu",
    "data": {"train": "train", "dev": "dev"},
    # A large epsilon keeps Adam from blowing up rounding errors where the true gradient is 0.
    "optimizer": {"lr": 0.01, "warmup_steps": 3, "epsilon": 1e-4},
    "train": {"max_steps": END, "batch_seconds": 1.2, "xla": False, "log_every": 1, "checkpoint_every": STOP}
    | {"eval_every": STOP, "average_steps": 3},
}
_SCRATCH = {"tokenizer": {"kind": "characters"}}
RUNS = {
    "conformer": _SCRATCH
    | {
        "model": {
            "frontend": {"mels": 16},
            "encoder": {"dim": 8, "layers": 1, "heads": 2, "kernel_size": 3},
            "transducer": {"predictor_dim": 8, "joint_dim": 8, "band_width": 3},
            "ctc": {},
        }
    },
    "recurrent": _SCRATCH
    | {
        "model": {
            "frontend": {"mels": 16},
            "encoder": {"type": "rnn", "layers": 2, "units": 8, "subsampling_kind": "conv1d"},
            "attention": {"type": "las", "units": 8, "embedding_dim": 8, "attention_dim": 8},
        }
    },
    "whisper": {
        "init_from": "published",
        "finetune": {"lora": {"rank": 2}, "keep_style": True, "short_context": True, "language": "en"},
        "optimizer": _SHARED["optimizer"] | {"name": "muon"},
    },
}


class CopyAsAKillLeavesIt(Callback):
    def on_update(self, run, metrics):
        if run.step == STOP + 1:
            copy = OUT / "runs" / run.config.run_dir.name
            shutil.copytree(run.config.run_dir, copy, ignore=shutil.ignore_patterns("tensorboard"))


def write_shards():
    for name, texts in TEXTS.items():
        rows = []
        for number, text in enumerate(texts):
            soundfile.write(f"{name}-{number}.wav", speech(text, number), 16000)
            row = {"audio_filepath": f"{name}-{number}.wav", "text": text, "speaker": f"s{number % 2}"}
            rows.append(json.dumps(row) + "\n")
        Path(f"{name}.jsonl").write_text("".join(rows))
        shutil.copytree(prepare(f"{name}.jsonl", out=name).path, OUT / name)


def write_runs():
    checkpoints.write(Path("published"), checkpoints.whisper(decoder_layers=1))
    shutil.copytree("published", OUT / "published")
    (OUT / "ends").mkdir()
    for name, settings in RUNS.items():
        Path(f"{name}.yaml").write_text(yaml.safe_dump(_SHARED | settings))
        shutil.copy(f"{name}.yaml", OUT)
        run_dir = train(f"{name}.yaml", callbacks=[CopyAsAKillLeavesIt()]).config.run_dir
        last = run_dir / "checkpoints" / f"step-{END:08d}"
        shutil.copy(last / "weights.safetensors", OUT / "ends" / f"{name}.safetensors")
        shutil.copy(run_dir / "metrics.jsonl", OUT / "ends" / f"{name}.jsonl")


def write_models():
    keras.utils.set_random_seed(0)
    letters = train_tokenizer(TEXTS["train"], kind="characters")
    pieces = train_tokenizer(TEXTS["train"], kind="bpe", vocab_size=12)
    small, size = {"subsampling_kind": "conv1d", "layers": 1}, {"vocab_size": letters.vocab_size}
    parts = {
        "transformer": {
            "encoder": encoders.TransformerEncoder(dim=8, heads=2, **small),
            "attention": models.TransformerDecoder(vocab_size=pieces.vocab_size, dim=8, layers=1, heads=2),
        },
        "deepspeech": {
            "encoder": encoders.DeepSpeechEncoder(units=8, dense_layers=1, context=2, stride=4),
            "ctc": models.CTCHead(**size),
        },
        "gru": {
            "encoder": encoders.RNNEncoder(cell="gru", units=8, bidirectional=True, **small),
            "transducer": models.TransducerHead(predictor="stateless", predictor_dim=8, joint_dim=8, **size),
        },
        "streaming": {
            "encoder": encoders.ConformerEncoder(
                dim=8, heads=2, kernel_size=3, causal=True, chunk_sizes=[3], left_context=4, **small
            ),
            "ctc": models.CTCHead(**size),
        },
    }
    built = {}
    for name, each in parts.items():
        model = models.SpeechModel(frontend=layers.LogMel(mels=16), **each)
        model.frontend.adapt(PROBES)
        built[name] = model, pieces if name == "transformer" else letters
    built["wav2vec2"] = load_model(checkpoints.write(Path("wav2vec2"), checkpoints.wav2vec2()))
    built["whisper"] = load_model("published", language="de")

    expected = {}
    for name, (model, tokenizer) in built.items():
        expected[f"models/{name}"] = losses(model)
        save_model(model, tokenizer, OUT / "models" / name)
    for name in "streaming", "wav2vec2", "whisper":
        built[name][0].save(OUT / "models" / f"{name}.keras")
        expected[f"models/{name}.keras"] = expected[f"models/{name}"]
    for name in RUNS:
        expected[f"runs/{name}"] = losses(load_model(OUT / "runs" / name)[0])

    texts = {}
    for path, format in ("exports/streaming.tflite", "litert"), ("exports/savedmodel", "savedmodel"):
        export_model(*built["streaming"], OUT / path, format=format)
        texts[path] = transcripts(asrkit.load(OUT / path))
    write_json(OUT / "expected.json", {"losses": expected, "transcripts": texts})


def _options(annotation):
    """The classes and the literal values that a field takes."""
    if typing.get_origin(annotation) is typing.Annotated:
        return _options(typing.get_args(annotation)[0])
    arguments = typing.get_args(annotation)
    return [option for each in arguments for option in _options(each)] if arguments else [annotation]


def _trials(section, given=(), key=""):
    """Lists of overrides that reach every section of every type, and every named choice."""
    for name, field in section.model_fields.items():
        for option in _options(field.annotation):
            if isinstance(option, str) and name != "type":
                yield key + name, [*given, f"{key}{name}='{option}'"]
            elif isinstance(option, type) and issubclass(option, pydantic.BaseModel):
                fields = option.model_fields
                needed = {field: "/a:B" for field in fields if fields[field].is_required()}
                if "type" in fields:
                    needed["type"] = _options(fields["type"].annotation)[0]
                if needed.get("type") == "custom":
                    needed["path"] = "a:B"
                inner = [*given, f"{key}{name}={json.dumps(needed)}"] if name != "data" else list(given)
                yield key + name, inner
                yield from _trials(option, inner, f"{key}{name}.")


def write_surface():
    settings = {"[]": resolved([])}
    for key, overrides in _trials(Config):
        found = resolved(overrides)
        settings[json.dumps(overrides)] = {
            name: value for name, value in found.items() if f"{name}.".startswith(f"{key}.")
        }
    folder = Path(asrkit.__file__).parents[2] / "configs"
    recipes = {}
    for file in sorted(folder.rglob("*.yaml")):
        name = file.relative_to(folder).with_suffix("").as_posix()
        recipes[name] = resolved_recipe(name)
    parts = {"names": surface.public_names(), "commands": surface.commands()}
    for name, content in (parts | {"settings": settings, "recipes": recipes}).items():
        write_json(OUT / "surface" / f"{name}.json", content)


def write_json(path, content):
    """A line for each entry."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    wanted = sys.argv[1:] or ["files", "surface"]
    WRITTEN_IN.mkdir()
    os.chdir(WRITTEN_IN)
    os.environ["ASRKIT_CACHE"] = str(WRITTEN_IN / "cache")
    try:
        if "surface" in wanted:
            write_surface()
        if "files" in wanted:
            write_shards()
            write_runs()
            write_models()
    finally:
        shutil.rmtree(WRITTEN_IN)
