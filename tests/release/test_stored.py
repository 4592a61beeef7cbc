"""What users stored with a release opens whole. make_fixtures.py wrote it, from synthetic tones."""

import json
import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy

import asrkit
from asrkit.config import Stated, load_config, make_config
from asrkit.corpora import read_corpus
from asrkit.data import Shards
from asrkit.finetuning import finetune
from asrkit.store import load_model
from asrkit.training import Callback, train
from tests.release.probes import PROBES, RELEASE, SECOND_RELEASE, WRITTEN_IN, losses, speech, transcripts

EXPECTED = json.loads((RELEASE / "expected.json").read_bytes())
SECOND_EXPECTED = json.loads((SECOND_RELEASE / "expected.json").read_bytes())
RUNS = ["conformer", "recurrent", "whisper"]


def lay_out(release, folder, monkeypatch):
    """A copy of the fixtures, as if the release had written them there."""
    shutil.copytree(release, folder, dirs_exist_ok=True)
    for name in "config.yaml", "checkpoint.json", "heard.jsonl":
        for file in (folder / "runs").rglob(name):
            file.write_text(file.read_text().replace(str(WRITTEN_IN), str(folder)))
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch):
    return lay_out(RELEASE, tmp_path, monkeypatch)


@pytest.fixture
def second_project(tmp_path, monkeypatch):
    return lay_out(SECOND_RELEASE, tmp_path, monkeypatch)


class Steps(Callback):
    def __init__(self):
        self.seen = []

    def on_update(self, run, metrics):
        self.seen.append(run.step)


def training_lines(path):
    return [row for row in map(json.loads, path.read_text().splitlines()) if "loss" in row]


def test_shards_hold_their_utterances(project):
    shards = Shards(project / "dev")
    assert (list(shards.texts), list(shards.speakers)) == (["ab", "cde"], ["s0", "s1"])
    for number, utterance in enumerate(read_corpus(project / "dev")):
        assert (utterance.id, utterance.text) == (shards.ids[number], shards.texts[number])
        for audio in shards.audio(number), utterance.load(16000):
            np.testing.assert_allclose(audio, speech(utterance.text, number), atol=1e-4)


def assert_ends_as_released(project, name, steps):
    run_dir, ends = project / "runs" / name, project / "ends"
    assert steps.seen == [3, 4, 5]
    lines = training_lines(run_dir / "metrics.jsonl"), training_lines(ends / f"{name}.jsonl")
    for found, released in zip(*lines, strict=True):
        del released["audio_rate"]
        assert {key: found[key] for key in released} == pytest.approx(released, rel=1e-3)
    weights = load_model(run_dir / "checkpoints" / "step-00000005")[0].named_weights()
    for key, released in safetensors.numpy.load_file(ends / f"{name}.safetensors").items():
        np.testing.assert_allclose(weights[key].numpy(), released, atol=1e-4, err_msg=key)
    assert json.loads((run_dir / "plan.json").read_text())["changes"] == []
    assert not (run_dir / "config.resolved.yaml").exists()


@pytest.mark.parametrize("name", RUNS)
def test_a_killed_run_goes_on_to_the_weights_that_the_release_reached(project, name):
    run_dir, steps = project / "runs" / name, Steps()
    heard = [file.read_text().splitlines()[1:] for file in run_dir.glob("heard.jsonl")]
    train(f"{name}.yaml", callbacks=[steps])
    assert_ends_as_released(project, name, steps)
    assert [file.read_text().splitlines()[1:] for file in run_dir.glob("heard.jsonl")] == heard


@pytest.mark.parametrize("name", ["tdt", "frozen", "tuned"])
def test_so_does_one_of_the_second_release(second_project, name):
    steps, overrides = Steps(), SECOND_EXPECTED["overrides"]
    if name == "tuned":
        finetune("whisper", "train", "runs/tuned", overrides=overrides, callbacks=[steps])
    else:
        train(f"{name}.yaml", overrides, callbacks=[steps])
    assert_ends_as_released(second_project, name, steps)


@pytest.mark.parametrize("name", RUNS)
def test_a_runs_own_config_holds_all_that_started_it(project, name):
    stored = Stated.of(load_config(project / "runs" / name / "config.yaml")).values
    started = load_config(f"{name}.yaml")
    assert make_config(Stated.of(started).values, make_config(stored).model_dump(mode="json")) == make_config(
        stored
    )


@pytest.mark.parametrize("path", SECOND_EXPECTED["losses"])
def test_a_model_of_the_second_release_computes_what_it_did(second_project, path):
    np.testing.assert_allclose(losses(load_model(path)[0]), SECOND_EXPECTED["losses"][path], rtol=1e-4)


def test_its_onnx_export_and_its_labelled_corpus_open(second_project):
    found = asrkit.load("exports/frozen.onnx").transcribe_batch(PROBES, 16000)
    assert [each.text for each in found] == SECOND_EXPECTED["texts"]
    manifest = second_project / "labelled" / "manifest.jsonl"
    manifest.write_text(manifest.read_text().replace(str(WRITTEN_IN), str(second_project)))
    rows = list(map(json.loads, manifest.read_text().splitlines()))
    assert rows and [each.text for each in read_corpus(manifest)] == [row["text"] for row in rows]


@pytest.mark.parametrize("path", EXPECTED["losses"])
def test_a_stored_model_computes_what_it_did(project, path):
    model = keras.saving.load_model(path) if path.endswith(".keras") else load_model(path)[0]
    np.testing.assert_allclose(losses(model), EXPECTED["losses"][path], rtol=1e-4)


@pytest.mark.parametrize("path", EXPECTED["transcripts"])
def test_an_export_transcribes_and_streams_as_it_did(project, path):
    assert transcripts(asrkit.load(path)) == EXPECTED["transcripts"][path]
