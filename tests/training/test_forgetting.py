"""Guards, interpolation, distillation and added tokens, from a tiny trained model."""

import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax

from asrkit.adapt import Distillation
from asrkit.errors import ConfigError, RunError
from asrkit.scoring import read_hypotheses, score
from asrkit.store import load_model, save_model
from tests import tiny
from tests.runs import logged, newest_checkpoint, read_lines, run, stored_weights, write_config, write_corpus


@pytest.fixture
def tuning(unbroken, tmp_path):
    start = shutil.copytree(unbroken.run_dir / "model", tmp_path / "start")
    config = write_config(tmp_path, init_from=str(start), model={}, tokenizer={})
    return SimpleNamespace(config=config, start=start, run_dir=tmp_path / "run", folder=tmp_path)


def scripted(monkeypatch, *evaluations):
    """Give each evaluation these error rates: one for each corpus, and then the dev score."""
    rates = itertools.chain(*evaluations)
    monkeypatch.setattr(
        "asrkit.training._validation.score", lambda _: SimpleNamespace(wer=next(rates), cer=1.0)
    )


def test_the_best_mix_with_the_start_that_holds_the_guard_is_shipped(tuning, monkeypatch):
    guard = write_corpus(tuning.folder, "general", ["ab", "e"], 70)
    dev = f"data.dev=[{tuning.folder / 'dev.jsonl'}, {{path: {guard}, guard: 0.02}}]"
    at_2 = [0.3, 0.13, 0.3], [0.4, 0.119, 0.4], [0.5, 0.1, 0.5]
    at_4 = [0.1, 0.5, 0.1], [0.1, 0.3, 0.1], [0.2, 0.15, 0.2]
    scripted(monkeypatch, [0.9, 0.1, 0.9], *at_2, *at_4)
    settings = "finetune.interpolation=[0, 0.25, 0.5]", "train.eval_every=2", "train.average_steps=0"
    with logged() as messages:
        assert run(tuning.config, dev, *settings).best_score == 0.4

    start, at_best = (
        stored_weights(tuning.start),
        stored_weights(tuning.run_dir / "checkpoints/step-00000002"),
    )
    assert not np.allclose(start["ctc/output/kernel"], at_best["ctc/output/kernel"], atol=1e-3)
    for name, value in stored_weights(tuning.run_dir / "model").items():
        np.testing.assert_allclose(value, 0.75 * at_best[name] + 0.25 * start[name], atol=1e-6, err_msg=name)
    line = read_lines(tuning.run_dir / "metrics.jsonl", "dev_wer")[1]
    assert (line["dev_wer/general"], line["dev_wer_interpolated_0.25/dev"]) == (0.13, 0.4)
    assert any("on the guard general went from 10.00% to 50.00%" in message for message in messages)
    assert {each.id[:3] for each in read_hypotheses(tuning.run_dir / "dev_at_best.jsonl")} == {"dev"}


def test_a_part_can_be_held_back_less_or_wholly(tuning):
    run(
        tuning.config,
        "data.dev=[]",
        "finetune={interpolation: 0.6, interpolation_multipliers: {encoder: 0.25, ctc/output/bias: 2}}",
    )
    start, trained = stored_weights(tuning.start), stored_weights(newest_checkpoint(tuning.run_dir))
    shipped = stored_weights(tuning.run_dir / "model")
    shares = {"ctc/output/kernel": 0.6, "encoder/block_0/attention/input/kernel": 0.15, "ctc/output/bias": 1}
    for name, share in shares.items():
        assert not np.allclose(start[name], trained[name], atol=1e-3)
        np.testing.assert_allclose(
            shipped[name], (1 - share) * trained[name] + share * start[name], atol=1e-6
        )


def test_a_run_with_all_that_holds_back_forgetting_resumes_exactly_and_only_from_the_same_start(tuning):
    settings = [
        *(
            "finetune.interpolation=0.3",
            "finetune.distillation_weight=1",
            "data.dev=[]",
            "data.join_seconds=1",
        ),
        *("train.batch_seconds=3", "train.average_steps=0"),
    ]
    run(tuning.config, *settings)
    shipped, last = stored_weights(tuning.run_dir / "model"), newest_checkpoint(tuning.run_dir)
    assert all(line["distillation"] > 0 for line in read_lines(tuning.run_dir / "metrics.jsonl"))
    assert b"teacher" not in (last / "training.safetensors").read_bytes()

    shutil.rmtree(last)
    run(tuning.config, *settings)
    np.testing.assert_equal(stored_weights(tuning.run_dir / "model"), shipped)

    model, tokenizer = load_model(tuning.run_dir)
    save_model(model, tokenizer, tuning.start)
    with pytest.raises(RunError, match="whose weights have changed"):
        run(tuning.config, *settings)


@pytest.mark.parametrize("shared", [["ctc"], []])
def test_distillation_is_the_divergence_of_predictions_or_else_the_distance_of_encodings(shared):
    student, teacher = (tiny.model("transformer", "ctc", seed=seed) for seed in range(2))
    batch = tiny.batch(["ab", "cde a"])
    terms, _ = Distillation(teacher, 0.5, shared)(batch, model=student, seed=tf.constant(0, tf.int64))
    for row in range(2):
        audio = batch.audio[row : row + 1, : batch.audio_lengths[row]], batch.audio_lengths[row : row + 1]
        own, taught = (model.encode(*audio)[0] for model in (student, teacher))
        distance = np.mean(np.square(own - taught))
        if shared:
            q, p = log_softmax(student.ctc.logits(own), -1), log_softmax(teacher.ctc.logits(taught), -1)
            distance = np.mean(np.sum(np.exp(p) * (p - q), -1))
        expected = distance * (int(batch.label_lengths[row]) + 1)
        assert terms["distillation"].numpy()[row] == pytest.approx(expected, rel=1e-3)
        assert terms["loss"].numpy()[row] == pytest.approx(
            terms["ctc"].numpy()[row] + 0.5 * expected, rel=1e-3
        )


def test_added_characters_get_rows_and_before_is_the_model_that_the_user_had(tuning):
    write_corpus(
        tuning.folder, "train", ["abö d", "eä", "b", "dd a", "cab", "e e", "bcde", "ad", "ca b", "de"]
    )
    settings = "tokenizer.add_missing=true", "data.dev_share=0.2", "train.max_steps=1", "optimizer.lr=1e-9"
    with logged() as messages:
        tuned = run(tuning.config, *settings)
    old, tokenizer = load_model(tuning.start)
    added = tuned.tokenizer.pieces[tokenizer.vocab_size :]
    assert tuned.tokenizer.pieces[: tokenizer.vocab_size] == tokenizer.pieces
    assert added
    assert set(added) <= {"ö", "ä"}
    before, after = (model.named_weights()["ctc/output/kernel"].numpy() for model in (old, tuned.model))
    np.testing.assert_allclose(after[:, : tokenizer.vocab_size], before, atol=1e-6)
    np.testing.assert_allclose(after[:, -1], before.mean(1), atol=1e-6)
    assert "dev_wer/held_out" in read_lines(tuning.run_dir / "metrics.jsonl")[0]
    at_start = score(read_hypotheses(tuning.run_dir / "dev_at_start.jsonl"))
    assert at_start.utterances == 2 + 3
    assert any(f"{at_start.wer:.2%} before fine-tuning" in message for message in messages)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["init_from=null", "finetune.interpolation=0.2"], "finetune.interpolation needs init_from"),
        (["data.dev=[{path: dev.jsonl, guard: 0.1}]", "data.dev_share=null"], "Every dev corpus is a guard"),
        (["data.dev=[]", "finetune.interpolation=[0, 0.2]"], "no dev corpus to choose by"),
        (["tokenizer.add=[x]", "tokenizer.kind=bpe"], "extends the vocabulary that tokenizer.kind replaces"),
        (["finetune.sentence_style=true", "tokenizer.case=lower"], "both rewrite transcripts"),
        (["finetune.timestamp_share=0.5"], "is for Whisper's decoder"),
    ],
)
def test_settings_that_cannot_work_are_named(tuning, monkeypatch, overrides, message):
    monkeypatch.chdir(tuning.folder)
    with pytest.raises(ConfigError, match=message):
        run(tuning.config, *overrides)
