import itertools
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import asrkit
from asrkit.errors import ConfigError, ModelError
from asrkit.store import load_model
from asrkit.store._folder import weight_values
from asrkit.training import Callback
from tests.runs import TEXTS, logged, read_lines, run, stored_weights, write_config


def finetune(unbroken, folder, *overrides, texts=TEXTS, callbacks=(), **sections):
    sections = {"model": {}, "tokenizer": {}, "init_from": str(unbroken.run_dir)} | sections
    with logged() as messages:
        result = run(write_config(folder, texts, **sections), *overrides, callbacks=callbacks)
    return result, "\n".join(messages)


def test_the_saved_model_is_never_worse_than_the_start(unbroken, tmp_path):
    texts = [text.upper() for text in TEXTS[:-1]] + ["BÉE"]
    result, said = finetune(
        unbroken, tmp_path, "optimizer.lr=1", "train.eval_every=2", "tokenizer.add_missing=false", texts=texts
    )
    scores = read_lines(tmp_path / "run" / "metrics.jsonl", "dev_wer")
    assert [row["step"] for row in scores] == [0, 2, 4]
    assert result.best_score <= scores[0]["dev_wer"] == unbroken.run.best_score
    shipped = asrkit.inference.evaluate(asrkit.load(tmp_path / "run"), tmp_path / "dev.jsonl")
    assert shipped.score.wer == result.best_score
    assert "before fine-tuning" in said and "loaded    frontend, encoder, ctc" in said
    assert "transcripts are put in lower case" in said and "do not survive the tokenizer: 'é' (1×)" in said


def test_a_run_that_only_gets_worse_ships_the_weights_of_its_start(unbroken, tmp_path, monkeypatch):
    rates = itertools.count(1.0)
    monkeypatch.setattr(
        "asrkit.training._validation.score", lambda _: SimpleNamespace(wer=next(rates), cer=1.0)
    )
    result, said = finetune(unbroken, tmp_path, "model.dropout=0.2")
    start = stored_weights(unbroken.run_dir / "model")
    np.testing.assert_equal(weight_values(load_model(tmp_path / "run")[0]), start)
    assert not np.array_equal(weight_values(result.model)["ctc/output/bias"], start["ctc/output/bias"])
    assert "No evaluation beat the start" in said and result.model.encoder.dropout == 0.2


def test_a_new_vocabulary_keeps_the_rows_that_stay_and_a_new_head_joins_a_frozen_encoder(unbroken, tmp_path):
    class Opening(Callback):
        def on_start(self, run):
            self.weights = weight_values(run.model)

    opening, heads = Opening(), {"ctc": {}, "transducer": {"predictor_dim": 8, "joint_dim": 8}}
    result, said = finetune(
        *(unbroken, tmp_path, "finetune.freeze=[encoder]", "data.dev=[]"),
        texts=[text.replace("a", "A") for text in TEXTS],
        model=heads,
        tokenizer={"kind": "characters", "replace": {"b": "y"}},
        callbacks=[opening],
    )
    old, old_pieces = stored_weights(unbroken.run_dir / "model"), unbroken.run.tokenizer.pieces
    kept = {piece: new for new, piece in enumerate(result.tokenizer.pieces) if piece in old_pieces}
    assert kept["c"] != old_pieces.index("c") and "y" not in kept
    for piece, new in kept.items():
        expected = old["ctc/output/kernel"][:, old_pieces.index(piece)]
        np.testing.assert_array_equal(opening.weights["ctc/output/kernel"][:, new], expected)
    for name, value in stored_weights(tmp_path / "run" / "model").items():
        assert np.array_equal(value, opening.weights[name]) == name.startswith(("encoder", "frontend")), name
    assert "carried   6 of 8 tokens, in ctc" in said and "new       transducer" in said
    assert "frozen      frontend, encoder" in said


def test_lora_resumes_exactly_and_is_merged_into_an_ordinary_model(unbroken, tmp_path):
    settings = "finetune.lora.rank=1", "data.dev=[]"
    finetune(unbroken, tmp_path, *settings)
    whole = stored_weights(tmp_path / "run" / "model")
    shutil.rmtree(tmp_path / "run" / "checkpoints" / "step-00000004")
    result, _ = finetune(unbroken, tmp_path, *settings)
    np.testing.assert_equal(weight_values(load_model(tmp_path / "run")[0]), whole)
    np.testing.assert_equal(weight_values(result.model), whole)
    changed = {
        n for n, value in stored_weights(unbroken.run_dir / "model").items() if (whole[n] != value).any()
    }
    assert changed == {f"encoder/block_0/attention/{name}/kernel" for name in ("input", "output")}


@pytest.mark.parametrize(
    ("override", "error", "message"),
    [
        ("finetune.freeze=[encodr]", ConfigError, "'encodr' matches no weight. Did you mean encoder"),
        ("finetune.freeze=['*']", ConfigError, "leaves no weight to train"),
        ("finetune.lr_multipliers.decoder=2", ConfigError, "lr_multipliers: 'decoder' matches no weight"),
        ("tokenizer.vocab_size=50", ConfigError, "the tokenizer of init_from has 8 tokens"),
        ("model.frontend.mels=20", ModelError, r"frontend/filters has the shape \(257, 16\)"),
    ],
)
def test_settings_that_cannot_work_are_named(unbroken, tmp_path, override, error, message):
    with pytest.raises(error, match=message):
        finetune(unbroken, tmp_path, override)
