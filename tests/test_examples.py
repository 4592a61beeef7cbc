"""The examples are a user's code: each trains on two replicas, resumes exactly, and is then put to use."""

import ast
import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import asrkit
from asrkit.errors import ModelError
from asrkit.export import export_model
from asrkit.store import load_model
from tests import tiny
from tests.runs import logged, read_lines, run, stored_weights, write_config

EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))
FRONTEND = {"mels": 16}


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_is_short_and_uses_only_public_names(file):
    assert len(file.read_text().splitlines()) < 80
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("asrkit."):
            assert {each.name for each in node.names} <= set(importlib.import_module(node.module).__all__)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "layers":
            assert node.attr in asrkit.layers.__all__


def train_and_resume(config):
    """The run, after checking that a copy which is cut back to step 2 comes to the same end."""
    whole, run_dir = run(config, "devices=cpu:2"), config.parent / "run"
    again = shutil.copytree(run_dir, config.parent / "again")
    shutil.rmtree(again / "checkpoints" / "step-00000004")
    run(config, "devices=cpu:2", f"run_dir={again}")
    for step, same in ("step-00000004", True), ("step-00000002", False):
        theirs, ours = stored_weights(run_dir / "checkpoints" / step), stored_weights(again / "model")
        assert all(np.array_equal(theirs[name], ours[name]) for name in ours) == same
    losses = [
        [row["loss"] for row in read_lines(each / "metrics.jsonl", "loss")] for each in (run_dir, again)
    ]
    assert losses[0] == losses[1] and len(losses[0]) == 4
    return whole


def config_for(folder, **sections):
    config = write_config(folder, **sections)
    config.write_text(config.read_text().replace("train:\n  batch", "train:\n  average_steps: 0\n  batch"))
    return config


def test_a_streaming_encoder(tmp_path):
    options = {"dim": 16, "blocks": 2, "kernel_size": 3}
    encoder = {"type": "custom", "path": "examples.streaming_encoder:GatedEncoder", "options": options}
    config = config_for(tmp_path, model={"frontend": FRONTEND, "encoder": encoder, "ctc": {}})
    assert train_and_resume(config).model.encoder.dropout == 0.1

    with pytest.raises(ModelError, match="--trust-code"):
        asrkit.load(tmp_path / "run")
    recognizer, audio = asrkit.load(tmp_path / "run", trust_code=True), tiny.speech("abc de")
    recognizer.model.named_weights()["ctc/output/bias"].assign(-9 * np.eye(8)[0])  # So that it speaks.
    whole = recognizer.transcribe(audio, 16000)
    assert whole.text and recognizer.transcribe(audio, 16000, stream=True).text == whole.text
    export_model(recognizer.model, recognizer.tokenizer, tmp_path / "model.tflite", format="litert")
    assert asrkit.load(tmp_path / "model.tflite").transcribe(audio, 16000, stream=True).text == whole.text


def test_a_head_with_its_own_loss_and_search(tmp_path):
    heads = {"cif": {"path": "examples.cif_head:CIFHead", "options": {"count_weight": 0.5}}}
    config = config_for(
        tmp_path, model={"frontend": FRONTEND, "encoder": tiny.ENCODERS["transformer"], "heads": heads}
    )
    train_and_resume(config)
    line = read_lines(tmp_path / "run" / "metrics.jsonl", "loss")[0]
    assert (
        line["loss"] == line["cif"] == pytest.approx(line["cif_labels"] + 0.5 * line["cif_count"], rel=1e-5)
    )

    assert (
        run(config, "train.max_steps=150", "train.checkpoint_every=150", "train.metric=cer").best_score < 0.5
    )
    model, tokenizer = load_model(tmp_path / "run", trust_code=True)
    assert export_model(model, tokenizer, tmp_path / "export").labels > 0
    recognizer = asrkit.load(tmp_path / "run", trust_code=True)
    with pytest.raises(ModelError, match="CIFHead has only a greedy search"):
        recognizer.transcribe(tiny.speech("ab"), 16000, beam=2)
    with pytest.raises(ModelError, match="cannot stream"):
        recognizer.stream()


def test_pre_training_with_no_labels_starts_a_ctc_run(tmp_path):
    objective = {"path": "examples.best_rq:BestRQ", "options": {"codes": 32, "span_frames": 2}}
    data = {"train": str(tmp_path / "recordings.jsonl"), "buckets": 1}
    model = {"frontend": FRONTEND, "encoder": tiny.ENCODERS["transformer"]}
    config = config_for(tmp_path, data=data, model=model, objective=objective)
    rows = [json.dumps({"audio_filepath": file.name}) for file in sorted(tmp_path.glob("train-*.wav"))]
    (tmp_path / "recordings.jsonl").write_text("\n".join(rows))
    assert train_and_resume(config).model.heads == {}
    line = read_lines(tmp_path / "run" / "metrics.jsonl")[0]
    assert line["loss"] == pytest.approx(np.log(32), rel=0.3) and 0 <= line["accuracy"] <= 1
    with pytest.raises(ModelError, match="no head that decodes"):
        asrkit.load(tmp_path / "run")

    (folder := tmp_path / "ctc").mkdir()
    config = write_config(folder, model={"ctc": {}}, tokenizer={}, init_from=str(tmp_path / "run"))
    with logged() as messages:
        tuned = run(config, "finetune.freeze=[encoder]", "tokenizer.kind=characters")
    assert "loaded    frontend, encoder" in "\n".join(messages) and tuned.best_score is not None
    for name, value in stored_weights(tmp_path / "run" / "model").items():
        np.testing.assert_array_equal(tuned.model.named_weights()[name], value)
