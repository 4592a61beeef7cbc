"""`asrkit finetune` from small random w2v-BERT and MMS: the language model, and the provenance."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
import yaml

import asrkit
from asrkit.cli import main
from asrkit.corpora import read_corpus
from asrkit.errors import AsrkitError, ConfigError
from asrkit.export import export_model
from asrkit.finetuning import finetune
from asrkit.inference import evaluate
from asrkit.inference._own_lm import own_lm_options
from asrkit.pretrained import Situation
from asrkit.store import load_model, read_model, save_model
from asrkit.store._provenance import without_paths
from asrkit.training import _frozen_front, train
from tests import tiny
from tests.runs import logged, newest_checkpoint, read_lines, write_corpus
from tests.serving.loopback import ask, serving_recognizer
from tests.store.checkpoints import mms, w2v_bert, write

SMALL = ["train.xla=false", "devices=cpu", "data.buckets=1", "train.checkpoint_every=2", "train.max_steps=4"]
NARROW = [*SMALL, "finetune.top.dim=8"]
TRAIN, DEV = ["ab ab", "ab", "ab ab ab", "ab cde"] * 2, ["ab ab", "ab"]


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """It has learned next to nothing, so all that is right comes from the language model."""
    folder, heard = tmp_path_factory.mktemp("language"), []
    start = write(folder / "start", w2v_bert(head=False, layers=4))
    corpus, dev = write_corpus(folder, "train", TRAIN), write_corpus(folder, "dev", DEV, 50)
    (folder / "more.txt").write_text("Dead bee.\nAB AB\n")
    compute = _frozen_front.FrozenFront.compute

    def counted(front, waveforms, *rest):
        heard.extend(len(read_lines(folder / "run" / "metrics.jsonl", "loss")) for x in waveforms if len(x))
        return compute(front, waveforms, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Situation, "is_large", True)
        patch.setattr("asrkit.pretrained.w2v_bert._tuning._DEPTH_ON_CPU", 3)
        patch.setattr(_frozen_front.FrozenFront, "compute", counted)
        gain = finetune(start, corpus, folder / "run", dev=dev, text=folder / "more.txt", overrides=NARROW)
    return SimpleNamespace(folder=folder, start=start, corpus=corpus, dev=dev, gain=gain, heard=heard)


def test_its_frozen_blocks_hear_each_utterance_once_and_only_the_top_learns(tuned):
    assert tuned.gain.before is None  # It had no head.
    assert tuned.heard == [0] * (len(TRAIN) + len(DEV))  # Each before the first update.
    before, after = read_model(tuned.start).weights, read_model(tuned.folder / "run").weights
    changed = {name for name in after if name in before and (after[name] != before[name]).any()}
    assert changed == {"encoder/block_2/norm/scale", "encoder/block_2/norm/bias"}  # They standardise.
    assert not any("block_3" in name for name in after) and after["encoder/adapter_projection/bias"].any()
    greedy = evaluate(asrkit.load(tuned.folder / "run", own_lm=False), tuned.dev)
    assert greedy.score.cer == tuned.gain.after  # Validation read what the frozen blocks had given.


def test_the_top_gets_standardised_channels(tuned):
    model, _ = load_model(tuned.folder / "run")
    waveforms = [each.load() for each in read_corpus(tuned.corpus)]
    frames = np.concatenate([model.hidden_states(x[None], [len(x)])[2][0][0] for x in waveforms])
    np.testing.assert_allclose(frames.mean(0), 0, atol=0.01)
    assert 0.9 < np.median(frames.std(0)) <= frames.std(0).max() < 1.01


def test_padding_does_not_reach_the_top_however_short_the_utterance(tuned):
    model, _ = load_model(tuned.folder / "run")
    speech, lengths = tiny.speech("abc de"), np.array([400, 1000, 2000, 3000, 5000])
    found, frames = model.encode(np.where(np.arange(5500) < lengths[:, None], speech[:5500], np.nan), lengths)
    for row, length in enumerate(lengths):
        alone, _ = model.encode(speech[None, :length], [length])
        np.testing.assert_allclose(found[row, : frames[row]], alone[0], atol=1e-4)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (w2v_bert(adapter_dim=8), "already ends in an adapter"),
        (w2v_bert(), "multiple of the encoder's 2 heads"),
        (mms(), "is for w2v-BERT"),
    ],
)
def test_a_top_that_does_not_fit_is_refused(tuned, tmp_path, files, message):
    start = write(tmp_path / "start", files)
    with pytest.raises(ConfigError, match=message):
        finetune(
            start, tuned.corpus, tmp_path / "run", dev=tuned.dev, overrides=[*SMALL, "finetune.top.dim=7"]
        )


def test_the_language_model_is_kept_and_used_unasked(tuned, capsys):
    found, run_dir = tuned.gain.language_model, tuned.folder / "run"
    assert found.kept and found.with_it < found.without

    def wer(*flags):
        with pytest.raises(SystemExit, match="0"):
            main(["evaluate", str(run_dir), str(tuned.dev), "--json", *flags])
        return json.loads(capsys.readouterr().out)["wer"]

    assert wer() == found.with_it < wer("--lm", "off") == wer("--beam", "1")
    arpa = asrkit.text.NGramModel(run_dir / "model" / "lm.arpa.gz")
    assert {"dead", "cde"} <= arpa.unigrams.keys()
    recognizer = asrkit.load(run_dir, vad="off")
    assert [recognizer.provenance(**x)["options"]["beam"] for x in ({}, {"beam": 4})] == [16, 4]


def test_a_config_gets_the_same_language_model_unless_it_wants_none(tuned, tmp_path):
    run_dir = shutil.copytree(tuned.folder / "run", tmp_path / "run")
    for file in run_dir.glob("model/lm.*"):
        file.unlink()
    places = [f"init_from={tuned.start}", f"data.train={tuned.corpus}", f"data.dev={tuned.dev}"]
    settings = [*places, f"run_dir={run_dir}", *NARROW]
    assert train(None, [*settings, "language_model.build=false"]).language_model is None
    assert not list(run_dir.glob("model/lm.*"))
    assert train(None, settings).language_model.kept
    words = asrkit.text.NGramModel(run_dir / "model" / "lm.arpa.gz").unigrams
    assert "cde" in words and "dead" not in words


def test_a_language_model_with_no_dev_to_tune_it_on_is_refused(tuned):
    with pytest.raises(ConfigError, match="language_model needs a dev corpus"):
        train(None, [f"data.train={tuned.corpus}", "data.dev=[]", "language_model.text=more.txt"])


def test_the_server_uses_the_language_model_unasked(tuned):
    recognizer = asrkit.load(tuned.folder / "run", vad="off")
    paths = [Path(each.audio.path) for each in read_corpus(tuned.dev)]
    with serving_recognizer(recognizer) as (client, _):
        served = [ask(client, path).text for path in paths]
    assert served == [recognizer.transcribe(path).text for path in paths]
    assert served != [recognizer.transcribe(path, lm=None).text for path in paths]


def test_a_language_model_is_not_used_for_other_weights(tuned, tmp_path):
    folder = shutil.copytree(tuned.folder / "run" / "model", tmp_path / "model")
    save_model(tiny.model("transformer", "ctc"), tiny.TOKENIZER, folder)
    with logged() as messages:
        assert "lm" not in asrkit.load(folder, vad="off").provenance()["options"]
    assert "was tuned for other weights" in messages[0]


def test_a_language_model_is_not_used_for_another_language_or_task(tuned, tmp_path):
    folder = shutil.copytree(tuned.folder / "run" / "model", tmp_path / "model")
    record = json.loads((folder / "lm.json").read_text()) | {
        "prompt": {"language": "de", "task": "transcribe"}
    }
    (folder / "lm.json").write_text(json.dumps(record))
    assert "lm" in own_lm_options(folder, {"language": "de", "task": "transcribe"})
    assert own_lm_options(folder, {"language": "fr"}) == own_lm_options(folder, {"task": "translate"}) == {}


def test_more_text_that_serves_worse_leaves_the_language_model_as_it_is(tuned, tmp_path):
    run_dir = shutil.copytree(tuned.folder / "run", tmp_path / "run")
    (tmp_path / "other.txt").write_text("".join(f"e d c {'d' * count}\n" * 50 for count in range(1, 9)))
    record = json.loads((run_dir / "model" / "lm.json").read_text())
    record["dev"]["with_it"] = -1.0  # No model can match it.
    (run_dir / "model" / "lm.json").write_text(json.dumps(record))
    with logged() as messages:
        finetune(
            tuned.start, tuned.corpus, run_dir, dev=tuned.dev, text=tmp_path / "other.txt", overrides=NARROW
        )
    assert any("The earlier language model is better" in message for message in messages)
    assert "dead" in asrkit.text.NGramModel(run_dir / "model" / "lm.arpa.gz").unigrams


def test_a_text_that_cannot_be_read_does_not_wait_for_the_training(tuned, tmp_path):
    (tmp_path / "empty.txt").write_text("\n")
    for name in "empty.txt", "missing.txt":
        with pytest.raises(AsrkitError, match=name):
            finetune(tuned.start, tuned.corpus, tmp_path / "run", text=tmp_path / name)
    assert not (tmp_path / "run").exists()


def test_the_folder_and_the_card_say_where_it_came_from_and_name_no_path(tuned, tmp_path):
    text = (tuned.folder / "run" / "model" / "model.json").read_text()
    record = json.loads(text)["provenance"]
    assert record["base"]["name"] == "start" and record["dev"]["cer"] == tuned.gain.after
    assert record["versions"] == {"asrkit": asrkit.__version__, "tensorflow": tf.__version__}
    assert [(x["name"], x["role"], x["utterances"]) for x in record["corpora"]] == [
        ("train.jsonl", "train", 8),
        ("dev.jsonl", "dev", 2),
    ]
    assert record["config"]["finetune.encoder_layers"] == 3

    model, tokenizer = load_model(tuned.folder / "run")
    export_model(model, tokenizer, tmp_path / "export", format="transformers")
    card = (tmp_path / "export" / "README.md").read_text()
    for fact in "It started from start.", record["corpora"][0]["fingerprint"], tf.__version__, "optimizer.lr":
        assert fact in card
    assert f"CER {tuned.gain.after:.2%}" in card and "base_model" not in yaml.safe_load(card.split("---")[1])
    assert tuned.folder.name not in text + card + (tmp_path / "export" / "config.json").read_text()
    assert read_model(tmp_path / "export").provenance == record

    model.ctc.weights[0].assign(2 * model.ctc.weights[0])
    save_model(model, tokenizer, tmp_path / "changed")
    assert read_model(tmp_path / "changed").provenance.keys() == {"base"}


def test_a_resumed_run_still_knows_its_start_and_tunes_no_language_model_twice(tuned, tmp_path):
    run_dir = shutil.copytree(tuned.folder / "run", tmp_path / "run")
    shutil.rmtree(newest_checkpoint(run_dir))
    (run_dir / "model" / "weights.safetensors").unlink()
    with logged() as messages:
        gain = finetune(tuned.start, tuned.corpus, run_dir, dev=tuned.dev, overrides=NARROW)
    assert read_model(run_dir).provenance == read_model(tuned.folder / "run").provenance
    assert gain.language_model == tuned.gain.language_model
    assert "Resuming from step 2." in messages and not any("Building a language" in x for x in messages)


def test_a_url_loses_its_host_and_its_secrets():
    values = {
        "a": ["https://me:secret@host/data/dev.jsonl?token=1", "s3://me:secret@bucket"],
        "b": "encoder/norm",
    }
    assert without_paths(values) == {"a": ["dev.jsonl", "bucket"], "b": "encoder/norm"}


def test_mms_learns_in_its_adapters_and_its_head_alone(tuned, tmp_path):
    start = write(tmp_path / "mms", mms())
    settings = [*SMALL, "finetune.language=tur"]
    finetune(start, tuned.corpus, tmp_path / "run", dev=tuned.dev, overrides=settings)
    before, after = read_model(start, language="tur"), read_model(newest_checkpoint(tmp_path / "run"))
    changed = {name for name, x in after.weights.items() if not np.array_equal(x, before.weights[name])}
    assert changed == {name for name in after.weights if "/adapter/" in name or name.startswith("ctc/")}
    assert "Ç" in after.tokenizer.pieces and read_lines(tmp_path / "run" / "metrics.jsonl", "dev_wer")
    with pytest.raises(ConfigError, match=r"no adapter for 'tr'.* such as eng, tur"):
        asrkit.load(start, language="tr")
