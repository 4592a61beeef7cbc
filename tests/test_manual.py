"""The manual's examples run: its Python as it stands, and its commands and configs up to their first work."""

import importlib
import itertools
import os
import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import soundfile
import typer

import asrkit.data
import asrkit.training
from asrkit.config import load_config
from asrkit.export import export_model
from asrkit.runtime import graph_options
from asrkit.store import load_model
from tests.release.probes import PROBES, RELEASE

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(page for page in sorted(ROOT.glob("docs/*.md")) if page.name != "api.md")]
NOT_RUN = "transformers", "openai"  # They need a package that is not installed, or a server.


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def with_blocks(language):
    return pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, language)], ids=lambda x: x.stem)


@with_blocks("yaml")
def test_its_configs_load(page, tmp_path, monkeypatch):
    for name in "ASRKIT_CORPORA", "SPEECH":
        monkeypatch.setenv(name, str(tmp_path))
    for number, text in enumerate(blocks(page, "yaml")):
        file = tmp_path / ("small.yaml" if not number else f"{number}.yaml")
        file.write_text(text)
        lacking = [] if "  train:" in text or "{train:" in text else ["data.train=corpus"]
        assert load_config(file, [*lacking, *["init_from=a/b"] * ("finetune" in text)]).data.train


@with_blocks("sh")
def test_its_commands_parse_and_their_settings_exist(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        line = line.replace("python -m asrkit.train", "asrkit train")
        if match := re.search(r"(?:^|\| |=\S+ )asrkit (\w+)(.*)", line):
            words = list(itertools.takewhile(lambda x: x not in "|>&", shlex.split(match[2], comments=True)))
            app = typer.Typer()
            app.command()(getattr(importlib.import_module(f"asrkit.cli._{match[1]}"), match[1]))
            typer.main.get_command(app).make_context(match[1], list(words))
            if settings := [word for word in words if re.match(r"\w+\.[\w.]+=", word) and "$" not in word]:
                load_config(None, ["data.train=corpus", "init_from=a/b", *settings])


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Tiny stand-ins for the files that the examples name."""
    folder = tmp_path_factory.mktemp("project")
    for name in "runs/quickstart", "runs/an4/streaming_transducer":
        shutil.copytree(RELEASE / "models/streaming", folder / name)
    shutil.copytree(RELEASE / "models/wav2vec2", folder / "facebook/wav2vec2-base-960h")
    shutil.copytree(RELEASE / "exports/savedmodel", folder / "exports/saved")
    for name in "model", "streaming":
        shutil.copy(RELEASE / "exports/streaming.tflite", folder / f"exports/{name}.tflite")
    (folder / "recordings").mkdir()
    for name in "a.flac", "speech.flac", "recordings/a.flac":
        soundfile.write(folder / name, PROBES[0], 16000)
    (folder / "calls.csv").write_text("audio,text\na.flac,abc de\n")
    (folder / "small.yaml").write_text("data: {train: calls.csv}\n")
    return folder


@with_blocks("python")
def test_its_python_runs(page, project, monkeypatch):
    monkeypatch.chdir(project)
    train, dataset = asrkit.training.train, asrkit.data.dataset
    short = [f"run_dir=runs/{page.stem}", "train.max_steps=1", "train.xla=false", "model.encoder.layers=1"]
    short += [f"data.{name}={{path: 'quickstart:{name}', hours: 0.003}}" for name in ("train", "dev")]
    monkeypatch.setattr(
        asrkit.training, "train", lambda name, own, **given: train(name, own + short, **given)
    )
    monkeypatch.setattr(asrkit.data, "dataset", lambda *args, **options: dataset(*args, **options).take(1))
    if page.stem == "export":
        export_model(*load_model("runs/quickstart"), "exports/streaming.onnx", format="onnx")
        os.symlink("streaming.onnx", "exports/model.onnx")
    names = {"keras": keras, "audio": PROBES[0][None], "audio_lengths": np.array([len(PROBES[0])])}
    for code in blocks(page, "python"):
        program = compile(code, page.name, "exec")
        if not any(re.search(rf"(?m)^(from|import) {package}\b", code) for package in NOT_RUN):
            with graph_options(xla=False):
                exec(program, names)  # noqa: S102  The project's own manual.
